"""mlx-lm: itself for a sample, and transformers in its place for all that takes many tokens."""

"""The gate of a folder for mlx-lm."""

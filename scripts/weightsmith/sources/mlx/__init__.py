"""Undoes what mlx-lm and mlx-vlm do to the tensors of a model that they save."""

"""Folders for mlx-lm, which runs them on a Mac."""

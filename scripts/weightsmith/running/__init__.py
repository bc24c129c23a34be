"""Runs any checkpoint in PyTorch, a layer at a time, on a CPU or a GPU."""

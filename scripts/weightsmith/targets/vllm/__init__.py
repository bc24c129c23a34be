"""compressed-tensors folders, for vLLM."""

"""The gate for what TensorRT Edge-LLM builds from."""

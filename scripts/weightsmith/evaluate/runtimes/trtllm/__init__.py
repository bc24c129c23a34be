"""TensorRT-LLM: its server, and transformers in its place where there is no GPU."""

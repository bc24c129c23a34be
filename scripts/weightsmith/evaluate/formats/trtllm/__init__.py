"""The gate for TensorRT-LLM checkpoints, which are read back and run in the reference."""

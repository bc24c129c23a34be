"""TensorRT Edge-LLM's export, which its engines are built from."""

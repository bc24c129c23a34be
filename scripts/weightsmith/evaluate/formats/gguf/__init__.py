"""The gate for GGUF files."""

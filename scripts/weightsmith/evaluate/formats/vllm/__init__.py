"""The gate for vLLM's folders."""

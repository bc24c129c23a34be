"""gguf-auto: the mix of tensor types that loses the least within a size."""

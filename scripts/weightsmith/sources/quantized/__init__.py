"""Quantised checkpoints as sources: each method's weights, lazily back in float32."""

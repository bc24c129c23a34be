"""A format that exists only in the tests: one safetensors file."""

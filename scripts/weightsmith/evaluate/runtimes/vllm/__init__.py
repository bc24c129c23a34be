"""vLLM: its own server for an engine, and transformers in its place for a portable folder."""

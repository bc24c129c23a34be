"""The llama.cpp builder: `compile` makes the programs for a device, and `assemble` puts them beside a GGUF."""

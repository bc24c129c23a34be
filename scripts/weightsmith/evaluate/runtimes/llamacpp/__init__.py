"""llama.cpp as the runtime. These steps run in its image, which has its Python bindings and numpy."""

"""llama.cpp as the runtime. `observe` runs in its image, which has numpy and no other package."""

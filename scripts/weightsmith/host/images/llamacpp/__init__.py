"""llama.cpp in our images: its locked source, compiling that, and the parts that each image gets."""

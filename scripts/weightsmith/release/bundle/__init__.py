"""A llama.cpp engine as one folder that checks itself, serves and installs, with nothing but a shell."""

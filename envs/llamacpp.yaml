conda:
  # evaluate/runtimes/llamacpp/library.py mirrors the structures in this build's llama.h.
  - llama.cpp ==8646 cpu*
  - python 3.12.*
wheels:
  - numpy

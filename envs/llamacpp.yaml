# What llama.cpp and its Python bindings need. They come from the source in llamacpp-source.lock.json.
conda:
  - python 3.12.*
  - libstdcxx
  # With OpenMP, so that it shares its threads with ggml.
  - libopenblas * openmp*
  - _openmp_mutex * *_llvm
wheels:
  - diskcache
  # With ml-dtypes, it lets the gate hand llama.cpp a checkpoint's weights.
  - gguf==0.19.0
  - jinja2
  - ml-dtypes
  - numpy
  - tokenizers==0.23.*
  - typing-extensions
# tokenizers needs it only to download.
without: [huggingface-hub]
linux-aarch64:
  conda:
    - python 3.12.*
    - libstdcxx
    - libgomp
    - libopenblas

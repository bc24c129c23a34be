# Compiles and runs llama.cpp engines for the device `cpu`, as NVIDIA's images do for a GPU.
# With an old C library, so that a bundle of such an engine runs on any current Linux.
glibc: "2.28"
conda:
  - python 3.12.*
  - bash
  - cmake
  # Without its `uname`, CMake finds no processor and ggml gets no SIMD kernels.
  - coreutils
  - gxx_impl_linux-64 15.2.*
  - ninja
wheels:
  - numpy
  - typing-extensions
linux-aarch64:
  conda:
    - python 3.12.*
    - bash
    - cmake
    - coreutils
    - gxx_impl_linux-aarch64 15.2.*
    - ninja

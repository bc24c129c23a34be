# Compiles llama.cpp on an x86-64 PC for a Jetson with JetPack 6.
conda:
  - python 3.12.*
  - bash
  - cmake
  - coreutils
  - ninja
  - gxx_impl_linux-aarch64 14.3.*
  - sysroot_linux-aarch64 2.28.*
  - cuda-version 12.6.*
  - cuda-cccl_linux-64
  - cuda-cuobjdump
  - cuda-nvcc-dev_linux-64
  - cuda-nvcc-tools
  - cuda-nvvm-impl
# NVIDIA's aarch64 libraries, no newer than JetPack 6.1's. They are only linked to: the board has its own.
board_wheels:
  - nvidia-cublas-cu12==12.6.1.4
  - nvidia-cuda-runtime-cu12==12.6.68
  - nvidia-nvml-dev-cu12==12.6.68

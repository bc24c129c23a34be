# Compiles llama.cpp on an x86-64 PC for a Jetson with JetPack 7.
conda:
  - python 3.12.*
  - bash
  - cmake
  - coreutils
  - ninja
  - gxx_impl_linux-aarch64 14.3.*
  - sysroot_linux-aarch64 2.28.*
  - cuda-version 13.0.*
  - cuda-cccl_linux-64
  - cuda-cuobjdump
  - cuda-nvcc-dev_linux-64
  - cuda-nvcc-tools
  - cuda-nvvm-impl
# NVIDIA's aarch64 libraries, no newer than JetPack 7.0's. They are only linked to: the board has its own.
board_wheels:
  - nvidia-cublas==13.0.0.19
  - nvidia-cuda-runtime==13.0.48
  - nvidia-nvml-dev==13.0.39

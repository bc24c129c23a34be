# Compiles llama.cpp. It is installed for that and then removed, and is no image.
conda:
  - gxx_impl_linux-64 15.2.*
  - openblas
  - sysroot_linux-64 2.28.*
wheels:
  - cmake
  - ninja
linux-aarch64:
  conda:
    - gxx_impl_linux-aarch64 15.2.*
    - openblas
    - sysroot_linux-aarch64 2.28.*

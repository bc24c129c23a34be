# Compiles llama.cpp. It is installed for that and then removed, and is no image.
conda:
  # Most of llama.cpp is compiled without optimisation, which takes Clang half of GCC's time.
  - clang-23
  - binutils_impl_linux-64
  - libgcc-devel_linux-64 15.2.*
  - libstdcxx-devel_linux-64 15.2.*
  - llvm-openmp
  - openblas
  - sysroot_linux-64 2.28.*
wheels:
  - cmake
  - ninja
# Clang links GCC's runtime.
without: [compiler-rt23, compiler-rt23_linux-64]
linux-aarch64:
  conda:
    - gxx_impl_linux-aarch64 15.2.*
    - openblas
    - sysroot_linux-aarch64 2.28.*

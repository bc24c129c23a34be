# Compiles the quantiser's search kernel. Python only runs the step that calls the compiler.
conda:
  - python 3.12.*
  - gcc_impl_linux-64 15.2.*
linux-aarch64:
  conda:
    - python 3.12.*
    - gcc_impl_linux-aarch64 15.2.*

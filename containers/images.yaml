# Each image is the environment in envs/ that has its name, up to any hyphen, on conda-forge's glibc.
# `drop` lists what is left out, as patterns below the environment's prefix.
# `uncompiled` has regular expressions for the modules that get no bytecode, since a step imports few of them or none.
# `llamacpp` adds a part of llama.cpp from its locked source: its `converter`, or one of the compiled
# parts in host/images/llamacpp/programs.py with those that it needs.
common:
  drop:
    - conda-meta
    - include
    - lib/*.a
    - lib/cmake
    - lib/pkgconfig
    - lib/python3*/ensurepip
    - lib/python3*/idlelib
    - lib/python3*/site-packages/numpy/**/tests
    - man
    - share/doc
    - share/info
    - share/man
    - share/terminfo
    - lib/terminfo
    # Python's program has its own copy of the first, and the others are for debuggers, windows and Python's own tests.
    - lib/libpython3*
    - lib/libarcher*
    - lib/libompd*
    - lib/libtcl*
    - lib/libtk*
    - lib/*tcl[0-9]*
    - lib/tdbc*
    - lib/tk[0-9]*
    - lib/python3*/lib-dynload/_test*
    - lib/python3*/lib-dynload/_tkinter*
    - lib/python3*/lib2to3
    - lib/python3*/tkinter
    - lib/python3*/turtledemo
  uncompiled:
    - /transformers/models/(?!auto/)\w+/
    - /site-packages/(networkx|pip|setuptools)/
    - /onnx/backend/test/
    - /onnxruntime/(tools|transformers)/
    - /pygments/lexers/[a-z]
    - /sympy/(physics|stats)/

images:
  fetch: {}
  convert: {}
  llamacpp:
    llamacpp: core
  llamacpp-vision:
    llamacpp: vision
  llamacpp-imatrix:
    llamacpp: imatrix
  llamacpp-server:
    llamacpp: server
  # Only the tests use this one.
  llamacpp-extras:
    llamacpp: extras
  cpu: {}
  jetpack6: {}
  jetpack7: {}
  gcc:
    drop:
      # It compiles one C file, and links it with nothing but libgcc.
      - "*-conda-linux-gnu/lib*"
      - "*-conda-linux-gnu/sysroot/lib*"
      - "*-conda-linux-gnu/sysroot/usr/[!i]*"
      - bin/*-gprofng*
      - bin/*-lto-dump
      - lib/gcc/*/*/include/c++
      - lib/gcc/*/*/lib*san*
      - lib/gcc/*/*/libstdc++*
      - lib/gcc/*/*/plugin
      - lib/lib*san.so*
      - libexec/gcc/*/*/cc1?*
      - libexec/gcc/*/*/lto1
      - share/locale
      # It would write the image's own folder into the library, as a place to look for others.
      - lib/gcc/*/*/specs
  onnx:
    drop:
      - lib/python3*/site-packages/sympy/**/tests
  reference: &pytorch
    drop:
      - lib/python3*/site-packages/networkx/**/tests
      - lib/python3*/site-packages/sympy/**/tests
      - lib/python3*/site-packages/torch/include
  cuda: *pytorch
  upstream:
    llamacpp: converter
    drop:
      - lib/python3*/site-packages/networkx/**/tests
      - lib/python3*/site-packages/onnx/backend/test/data
      - lib/python3*/site-packages/sympy/**/tests
      - lib/python3*/site-packages/torch/include
  lmeval:
    drop:
      - lib/python3*/site-packages/pandas/tests
      - lib/python3*/site-packages/pyarrow/include
      - lib/python3*/site-packages/pyarrow/tests
      - lib/python3*/site-packages/scipy/**/tests
      - lib/python3*/site-packages/sklearn/**/tests
  mlx: {}
  rtx: {}
  edgellm:
    drop:
      # The exporter needs none of the GPU code.
      - lib/python3*/site-packages/cuda
      - lib/python3*/site-packages/tensorrt_edgellm/_native/payloads
      - lib/python3*/site-packages/networkx/**/tests
      - lib/python3*/site-packages/onnx/backend/test/data
      - lib/python3*/site-packages/sympy/**/tests
      - lib/python3*/site-packages/torch/include

conda:
  - python 3.12.*
  # From conda-forge, because the wheel for x86-64 is a CUDA build of several gigabytes.
  - pytorch 2.13.* cpu_generic*
wheels:
  - compressed-tensors<=0.21.0
  - gguf==0.19.0
  - ml-dtypes
  - onnx==1.24.0
  - peft==0.22.*
  - pillow
  - protobuf
  - sentencepiece
  - tiktoken
  - tokenizers==0.23.*
  - transformers==5.27.1
linux-aarch64:
  conda:
    - python 3.12.*
    - libstdcxx
  wheels:
    # The last wheel for this platform that is a CPU build.
    - torch==2.9.1

# llama.cpp's converter and its `gguf` package come from the source in llamacpp-source.lock.json.
conda:
  - python 3.12.*
  - pytorch 2.13.* cpu_generic*
wheels:
  - ml-dtypes
  - onnx==1.24.0
  - onnx-ir==1.2.0
  - onnxruntime==1.32.0
  - onnxruntime-genai==0.18.0
  - protobuf
  - requests
  - sentencepiece
  - tokenizers==0.23.*
  - transformers==5.27.1
linux-aarch64:
  conda:
    - python 3.12.*
    - libstdcxx
  wheels:
    # The last wheel for this platform that is a CPU build.
    - torch==2.9.1

conda:
  - python 3.12.*
  - pytorch 2.13.* cpu_generic*
conda_without_dependencies:
  # For convert_hf_to_gguf.py alone, at the build that the gate runs.
  - llama.cpp ==8646 cpu*
wheels:
  - gguf==0.19.0
  - ml-dtypes
  - onnx==1.24.0
  - onnx-ir==1.2.0
  - onnxruntime==1.32.0
  - onnxruntime-genai==0.18.0
  - protobuf
  - sentencepiece
  - tokenizers==0.23.*
  - transformers==5.27.1

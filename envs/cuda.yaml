# For calibration on a GPU. PyTorch's wheel is a build for CUDA 13, which needs driver 580 or later.
conda:
  - python 3.12.*
  - libstdcxx
wheels:
  - gguf==0.19.0
  - ml-dtypes
  - numpy
  - tokenizers==0.23.*
  - torch==2.13.0
  - transformers==5.27.1

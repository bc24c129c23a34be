# For one machine with an NVIDIA GPU. CUDA_VISIBLE_DEVICES chooses among several.
cores: all
keep-going: true
# One step at a time on the GPU, so that none lacks memory or is timed beside another.
resources:
  gpu: 1
# How the workflow knows that calibration may use the GPU. Keep it in a copy.
set-resource-scopes:
  cuda: global

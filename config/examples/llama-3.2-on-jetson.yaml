# Llama 3.2 has no head of its own, which ends TensorRT-LLM's converter (NVIDIA/TensorRT-LLM#2772).
# The repository is gated, so set HF_TOKEN. On the Jetson, or on any machine for a hand-off:
#   snakemake --profile jetson --configfile config/examples/llama-3.2-on-jetson.yaml
models:
  llama-3.2-1b:
    source: meta-llama/Llama-3.2-1B-Instruct
    targets: [engine-int8]
    # For a hand-off, name your board and its JetPack:
    # options: {engine: {device: orin-nano-8gb-jp6.2}}

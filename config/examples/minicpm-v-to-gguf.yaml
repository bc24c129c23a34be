# MiniCPM-Llama3-V 2.5, whose projector llama.cpp's scripts give the wrong version (ggml-org/llama.cpp#9098).
# The result holds the language model and its projector, both checked; see docs/vision.md.
#   snakemake --cores all --configfile config/examples/minicpm-v-to-gguf.yaml
models:
  minicpm-v-2.5:
    source: openbmb/MiniCPM-Llama3-V-2_5
    targets: [gguf-q4_k_m]

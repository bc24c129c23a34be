"""What the steps of gguf-auto hand on."""

IMATRIX_FILE, MIX_FILE = "imatrix.gguf", "mix.json"
# After a matrix's name. llama-quantize weighs its errors by the first, and passes over the second.
COLUMNS, ROWS = ".in_sum2", ".rows"

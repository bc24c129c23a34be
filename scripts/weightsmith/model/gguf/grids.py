"""The types of GGUF tensor that the quantiser rounds onto itself. Needs no numpy."""

from weightsmith.model.grid import Grid

IQ4_NL_LEVELS = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]
GRIDS = {
    "Q4_0": Grid(32, "float16", signed_scales=True),
    "Q5_0": Grid(32, "float16", bits=5, zero=16, signed_scales=True),
    "Q4_1": Grid(32, "float16", offset="minimum"),
    "Q5_1": Grid(32, "float16", bits=5, offset="minimum"),
    "IQ4_NL": Grid(32, "float16", zero=0, signed_scales=True, levels=IQ4_NL_LEVELS),
}
# llama-quantize gives the head a wider type, and no text measures the input of a table that is looked up.
TABLES_AND_HEAD = ("*token_embd", "output")
CALIBRATED_KEY = "weightsmith.calibrated"

"""The runs of magnitudes that GGUF's IQ2 and IQ3 types can hold."""

from dataclasses import dataclass
from functools import cache

from gguf import quants

from weightsmith.model.tensors import Array

# These store seven signs for each eight weights, and the eighth makes the number of minus signs even.
EVEN_SIGNS = ("IQ2_XXS", "IQ2_XS", "IQ3_XXS")


@dataclass(frozen=True)
class Codebook:
    magnitudes: Array
    """Float32, with one row for each run of 4 or 8 neighbouring weights that the type can hold."""
    has_even_signs: bool
    """Whether each 8 weights need an even number of minus signs."""


@cache
def codebook(name: str) -> Codebook:
    """Returns the codebook of one of ggml's types, from the `gguf` package's tables."""
    decoder = getattr(quants, name)
    decoder.init_grid()
    return Codebook(decoder.grid.reshape(decoder.grid_shape), name in EVEN_SIGNS)

"""The types of GGUF tensor that the quantiser rounds onto itself. Needs no numpy."""

from collections.abc import Sequence
from dataclasses import replace

from weightsmith.model.grid import Grid

IQ4_NL_LEVELS = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]
IQ3_XXS_MAGNITUDES = [4, 12, 20, 28, 36, 44, 52, 62]
IQ2_MAGNITUDES = [8, 25, 43]
BLOCK = 256


def _with_minimum(group: int, bits: int, multiples: int) -> Grid:
    return Grid(group, "float16", bits, offset="minimum", block=BLOCK, multiples=list(range(multiples)))


def _signed(group: int, bits: int, multiples: int) -> Grid:
    around_zero = list(range(-multiples // 2, multiples // 2))
    return Grid(group, "float16", bits, zero=2 ** (bits - 1), signed_scales=True, block=BLOCK, multiples=around_zero)


def _with_codebook(name: str, group: int, magnitudes: Sequence[int], smallest_multiple: float) -> Grid:
    """A weight's code says its sign and magnitude. The 16 multiples are the odd ones of the smallest."""
    levels = sorted(sign * magnitude for magnitude in magnitudes for sign in (-1, 1))
    multiples = [smallest_multiple * odd for odd in range(1, 32, 2)]
    bits = (len(levels) - 1).bit_length()
    return Grid(group, "float16", bits, zero=0, levels=levels, block=BLOCK, multiples=multiples, codebook=name)


GRIDS = {
    "Q4_0": Grid(32, "float16", signed_scales=True),
    "Q5_0": Grid(32, "float16", bits=5, zero=16, signed_scales=True),
    "Q4_1": Grid(32, "float16", offset="minimum"),
    "Q5_1": Grid(32, "float16", bits=5, offset="minimum"),
    "IQ4_NL": Grid(32, "float16", zero=0, signed_scales=True, levels=IQ4_NL_LEVELS),
    "Q2_K": _with_minimum(group=16, bits=2, multiples=16),
    "Q3_K": _signed(group=16, bits=3, multiples=64),
    "Q4_K": _with_minimum(group=32, bits=4, multiples=64),
    "Q5_K": _with_minimum(group=32, bits=5, multiples=64),
    "Q6_K": _signed(group=16, bits=6, multiples=256),
    "IQ4_XS": replace(_signed(group=32, bits=4, multiples=64), zero=0, levels=IQ4_NL_LEVELS),
    "IQ3_S": _with_codebook("IQ3_S", 32, range(1, 16, 2), smallest_multiple=1),
    "IQ3_XXS": _with_codebook("IQ3_XXS", 32, IQ3_XXS_MAGNITUDES, smallest_multiple=1 / 4),
    "IQ2_S": _with_codebook("IQ2_S", 16, IQ2_MAGNITUDES, smallest_multiple=1 / 8),
    "IQ2_XS": _with_codebook("IQ2_XS", 16, IQ2_MAGNITUDES, smallest_multiple=1 / 8),
    "IQ2_XXS": _with_codebook("IQ2_XXS", 32, IQ2_MAGNITUDES, smallest_multiple=1 / 8),
}
# Q8_0 loses too little to be calibrated, but it can hold the codes that a source has.
ALL_GRIDS = GRIDS | {"Q8_0": Grid(32, "float16", bits=8, zero=128, signed_scales=True)}
CALIBRATED_KEY = "weightsmith.calibrated"

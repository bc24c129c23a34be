"""How far each of GGUF's types may move a weight."""

from dataclasses import replace

import numpy as np
from gguf import GGML_QUANT_SIZES
from gguf import GGMLQuantizationType as TensorType

from weightsmith.evaluate.checks.tensors import SMALLEST_SCALE, Rounding, nearest, within_steps
from weightsmith.evaluate.metrics.layers import row_products, row_rms
from weightsmith.model.gguf.file import FLOAT_TYPES, GgufFile
from weightsmith.model.tensors import Array

FLOAT16_STEP = 2**-10
Q8_VALUES = 32
# What 127 steps gain from a scale that was rounded to float16.
Q8_SLACK = 127 * 2**-11 + 1e-4

# The types that search for their scales have no closed bound. These are a row's RMS error over its RMS:
# about twice the worst of SmolLM2's rows. Swapped or permuted rows give 1.4.
ROW_ERRORS = {
    "Q6_K": 0.08,
    **dict.fromkeys(("Q5_1", "Q5_K"), 0.12),
    "Q5_0": 0.2,
    **dict.fromkeys(("Q4_1", "Q4_K"), 0.25),
    **dict.fromkeys(("Q4_0", "IQ4_NL", "IQ4_XS"), 0.36),
    "MXFP4": 0.45,
    **dict.fromkeys(("Q3_K", "IQ3_S"), 0.6),
    "IQ3_XXS": 0.8,
    **dict.fromkeys(("Q2_K", "IQ2_S", "IQ2_XS"), 0.95),
    **dict.fromkeys(("IQ2_XXS", "IQ1_S", "IQ1_M", "TQ1_0", "TQ2_0"), 1.1),
}
# How far from 1 the gain of a whole tensor may be, and that of a row. Below 4 bits a right row's error can be as large
# as that of a halved one, but its gain is still near 1. Halved weights have half of it, and zeros none.
GAIN_ERRORS = {
    **dict.fromkeys(("Q6_K", "Q5_1", "Q5_K", "Q5_0"), (0.04, 0.3)),
    **dict.fromkeys(("Q4_1", "Q4_K", "Q4_0", "IQ4_NL", "IQ4_XS"), (0.08, 0.3)),
    **dict.fromkeys(("MXFP4", "Q3_K", "IQ3_S", "IQ3_XXS"), (0.15, 0.35)),
    **dict.fromkeys(("Q2_K", "IQ2_S", "IQ2_XS", "IQ2_XXS"), (0.3, 0.6)),
    **dict.fromkeys(("IQ1_S", "IQ1_M"), (0.42, 0.75)),
}
# The steps from zero to a block's largest weight, and by how many one weight may move. A symmetric type clips one
# end by a step, and a search for scales can clip a second.
MOST_STEPS = {
    "Q4_0": (8, 1.1),
    "Q5_0": (16, 1.1),
    "Q4_1": (7, 0.6),
    "Q5_1": (15, 0.6),
    "Q4_K": (7, 2.0),
    "Q5_K": (15, 2.0),
    "Q6_K": (32, 2.5),
}
# An importance matrix gives up the weights that matter little, whatever the number of bits.
WEIGHTED_ROW_ERROR = 0.6
# A whole tensor is held to its type's plain bound for a row, and with an importance matrix to this many times that.
WEIGHTED_TENSOR = 1.5
COARSE_ROW_ERROR = 0.4
# The largest weights whose scale of scales can round to zero in float16.
UNDERFLOW = 32 * 128 * SMALLEST_SCALE / 2


def has_importance_matrix(file: GgufFile) -> bool:
    """Returns whether llama-quantize has noted an importance matrix in the file."""
    return "quantize.imatrix.file" in file.metadata


def rounding_of(kind: TensorType, *, weighted: bool) -> Rounding:
    """Returns a type's bound. It is wider for a `weighted` file, whose unimportant rows are rounded carelessly."""
    if kind in FLOAT_TYPES:
        return nearest(FLOAT_TYPES[kind])
    if kind == TensorType.Q8_0:
        return within_steps(kind.name, Q8_VALUES, 127, Q8_SLACK)
    if kind in (TensorType.TQ1_0, TensorType.TQ2_0):
        return _ternary(kind)
    if kind.name not in GAIN_ERRORS:
        # Only a source has other types, and it must be equal.
        return Rounding(kind.name, np.equal)
    plain, (of_a_tensor, of_a_row) = ROW_ERRORS[kind.name], GAIN_ERRORS[kind.name]
    is_weighted_type = weighted and kind != TensorType.MXFP4
    share = max(plain, WEIGHTED_ROW_ERROR) if is_weighted_type else plain

    def allows(wanted: Array, given: Array) -> Array:
        differences = given - wanted
        errors, sizes = row_rms(differences), row_rms(wanted)
        # A row's gain, less 1, times its mean square. So a row of zeros needs no division.
        drift = np.abs(row_products(wanted, differences)) / wanted.shape[1]
        within: Array = (errors <= sizes * share + UNDERFLOW) & (drift <= sizes * (sizes * of_a_row + UNDERFLOW))
        return within

    return Rounding(kind.name, allows, plain * (WEIGHTED_TENSOR if is_weighted_type else 1), of_a_tensor, UNDERFLOW)


def _ternary(kind: TensorType) -> Rounding:
    """Each weight goes to the nearest of 0 and its block's largest magnitude, with either sign."""
    block = GGML_QUANT_SIZES[kind][0]
    nearest_of_three = within_steps(kind.name, block, 1, FLOAT16_STEP)

    def allows(wanted: Array, given: Array) -> Array:
        largest, kept = (np.abs(x).reshape(len(x), -1, block).max(axis=2) for x in (wanted, given))
        has_scale = np.abs(kept - largest) <= largest * FLOAT16_STEP + SMALLEST_SCALE
        within: Array = nearest_of_three.allows(wanted, given) & has_scale
        return within

    return Rounding(kind.name, allows)


def is_coarse(kind: TensorType) -> bool:
    """Returns whether the type's bound leaves room for noise that would ruin a model."""
    return ROW_ERRORS.get(kind.name, 0) >= COARSE_ROW_ERROR


def rounding_for_audit(kind: TensorType) -> Rounding:
    """Returns a bound on each single weight as well as each row, since a stranger may have changed only a few."""
    rows = rounding_of(kind, weighted=False)
    if kind == TensorType.Q8_0:
        # Other converters come through float16.
        return within_steps(kind.name, Q8_VALUES, 127, 2 * Q8_SLACK)
    if kind.name not in MOST_STEPS:
        return rows
    steps, most = MOST_STEPS[kind.name]
    single = within_steps(kind.name, GGML_QUANT_SIZES[kind][0], steps, most - 0.5)

    def allows(wanted: Array, given: Array) -> Array:
        tiny = np.abs(given - wanted).max(axis=1, keepdims=True) <= UNDERFLOW
        within: Array = rows.allows(wanted, given) & (single.allows(wanted, given) | tiny)
        return within

    return replace(rows, allows=allows)

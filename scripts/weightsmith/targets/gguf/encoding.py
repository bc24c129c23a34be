"""Rounds blocks of weights to the types that we write ourselves."""

from functools import reduce

import numpy as np
from gguf import GGMLQuantizationType as TensorType

from weightsmith.base.errors import UserError
from weightsmith.model.gguf.file import FLOAT_TYPES
from weightsmith.model.tensors import F16, F32, Array, Tensor, all_finite, magnitude_bits, widened
from weightsmith.targets.floats import narrowed_block

WIDER = "Ask for gguf-bf16 or gguf-f32 instead."
Q8_VALUES = 32
# The steps are one opaque item, which numpy copies faster than a short row.
Q8_BLOCK = np.dtype([("scale", F16), ("steps", f"V{Q8_VALUES}")])


def stored_type(tensor: Tensor, wanted: TensorType) -> TensorType:
    """Returns the type wanted, but float32 for a vector and float16 for rows that Q8_0's blocks don't divide."""
    if len(tensor.shape) == 1:
        return TensorType.F32
    if wanted == TensorType.Q8_0 and tensor.shape[-1] % Q8_VALUES:
        return TensorType.F16
    return wanted


def encode(block: Array, kind: TensorType, origin: str) -> Array:
    """Returns the rows in that type. Refuses a weight that it can't hold, and names its `origin`."""
    if kind in FLOAT_TYPES:
        return narrowed_block(block, FLOAT_TYPES[kind], origin, WIDER)
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        encoded = _q8_0(block)
    if not all_finite(encoded["scale"]):
        raise UserError(f"{origin} holds {np.abs(block.astype(F32)).max():.6g}, which Q8_0 can't hold. {WIDER}")
    return encoded


def _q8_0(block: Array) -> Array:
    scales = widened(_largest_of_each_group(block)) / 127
    inverses = 1 / scales
    inverses[~np.isfinite(inverses)] = 0
    values = widened(block.reshape(-1))
    # Broadcasting along so short an axis is slower than this copy.
    values *= np.repeat(inverses, Q8_VALUES)
    # ggml rounds halves away from zero. The last bit takes a half just past it, and no other value across one.
    bits = values.view(np.uint32)
    bits |= 1
    encoded = np.empty(len(scales), Q8_BLOCK)
    encoded["scale"] = scales
    encoded["steps"] = np.rint(values, out=values).astype(np.int8).view(Q8_BLOCK["steps"])
    return encoded


def _largest_of_each_group(block: Array) -> Array:
    """By magnitude. numpy is slow along a short axis, so whole blocks are compared with themselves, shifted."""
    largest = magnitude_bits(block.reshape(-1))
    for shift in (16, 8, 4):
        largest = np.maximum(largest[:-shift], largest[shift:])
    of_groups: Array = reduce(np.maximum, (largest[start::Q8_VALUES] for start in range(4)))
    return of_groups.view(block.dtype)

"""Rounds weights to a float type, and never to infinity."""

from dataclasses import replace

import numpy as np

from weightsmith.base.errors import UserError
from weightsmith.model.quantized import CODED
from weightsmith.model.tensors import BF16, F16, F32, Array, DType, Tensor, all_finite

SIGN, FRACTION_BITS = 0x8000, 7
# As bfloat16 has them: the exponent of float16's smallest normal number, and how many exponents float16 has.
LOWEST_EXPONENT, EXPONENTS = 113, 30


def _bfloat16_to_float16(block: Array) -> Array | None:
    """Moves the bits, since numpy's own cast is six times as slow. None where a value is too large."""
    bits = block.reshape(-1).view(np.uint16)
    moved = bits & (SIGN - 1)
    moved -= LOWEST_EXPONENT << FRACTION_BITS
    # What is too small has wrapped around, and so is found with what is too large.
    outside = np.flatnonzero(moved >= EXPONENTS << FRACTION_BITS)
    with np.errstate(over="ignore", invalid="ignore"):
        others = bits[outside].view(BF16).astype(F32).astype(F16)
    moved += 1 << FRACTION_BITS
    moved <<= 10 - FRACTION_BITS
    moved |= bits & SIGN
    moved[outside] = others.view(np.uint16)
    return moved.view(F16).reshape(block.shape) if all_finite(others) else None


def narrowed_block(block: Array, dtype: DType, origin: str, remedy: str) -> Array:
    """Rounds some rows to a float type, and raises with the `remedy` where one is too large for it."""
    if block.dtype in (dtype, CODED):
        return block
    if (block.dtype, dtype) == (BF16, F16) and (rounded := _bfloat16_to_float16(block)) is not None:
        return rounded
    wide = block.astype(F32, copy=False)
    with np.errstate(over="ignore"):
        rounded = wide.astype(dtype, copy=False)
    if not all_finite(rounded):
        raise UserError(f"{origin} holds {np.abs(wide).max():.6g}, which {dtype} can't hold. {remedy}")
    return rounded


def narrowed(tensor: Tensor, dtype: DType, remedy: str) -> Tensor:
    """Returns a tensor that is rounded as it is read. Codes stay, since the quantiser has checked their range."""
    if tensor.dtype == CODED:
        return tensor

    def read(start: int, stop: int) -> Array:
        return narrowed_block(tensor.read(start, stop), dtype, tensor.origin, remedy)

    return replace(tensor, dtype=dtype, read=read)

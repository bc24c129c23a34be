"""Plain rounding: groups of weights to the nearest integer codes, with one scale a group.

Only elementwise float32 operations and sums in a fixed order are used, so every processor gives the
same codes. A block that the quantiser has rounded already keeps its codes.
"""

from itertools import starmap

import ml_dtypes
import numpy as np

from weightsmith.model.quantized import CODED, SMALLEST_SCALES, Rounded, from_coded
from weightsmith.model.tensors import BF16, F32, Array, DType, raw, widened

# How many steps to spread a group over, beyond those that there are: clipping its extremes can pay.
EXTRA_STEPS = (0.0, -0.5, 0.5)
MLC_ZERO = 7
REFITS = 2


def round_groups(block: Array, size: int, bits: int, dtype: DType, *, zero_points: bool) -> Rounded:
    """Rounds each group, with 4 bits at its best scale. Scales are positive, as TensorRT wants them."""
    if block.dtype == CODED:
        return from_coded(block, size, dtype)
    groups = _as_columns(block, size)
    top, middle = 2**bits - 1, 2 ** (bits - 1)
    low, high = np.minimum(groups.min(axis=0), 0), np.maximum(groups.max(axis=0), 0)
    reach = high - low if zero_points else np.maximum(high / (middle - 1), -low / (middle - (bits == 8))) * top
    smallest = F32.type(SMALLEST_SCALES[dtype]) if dtype != F32 else np.finfo(F32).tiny * 2**bits

    def grid(extra: float) -> tuple[Array, Array]:
        scales = np.maximum(reach / F32.type(top + extra), smallest)
        if not zero_points:
            return scales, np.full_like(scales, middle)
        return scales, np.rint(F32.type(top / 2) - (low + high) / 2 / scales).clip(0, top)

    scales, zeros = _best(groups, top, [grid(extra) for extra in EXTRA_STEPS]) if bits == 4 else grid(0)
    scales = np.maximum(scales, smallest).astype(dtype)
    steps = _steps(groups, scales.astype(F32), zeros, top, out=groups)
    codes, per_group = _as_rows(np.add(steps, zeros, out=steps).astype(np.uint8)), (len(block), -1)
    return Rounded(codes.reshape(block.shape), scales.reshape(per_group), zeros.astype(np.uint8).reshape(per_group))


def round_with_minimum(block: Array, size: int, bits: int, dtype: DType) -> Rounded:
    """Rounds each group to `scale * code + offset`. With 4 bits those two are then fitted to the codes."""
    if block.dtype == CODED:
        coded = from_coded(block, size, dtype)
        return Rounded(coded.codes, coded.scales, coded.offsets.astype(dtype))
    groups, top, smallest = _as_columns(block, size), 2**bits - 1, F32.type(SMALLEST_SCALES[dtype])

    def stored(values: Array) -> Array:
        return values.astype(dtype).astype(F32)

    def codes_for(scales: Array, offsets: Array) -> Array:
        codes: Array = np.rint((groups - offsets) / scales).clip(0, top)
        return codes

    # Widened by what their type may round away, or the ends would be clipped.
    low, margin = groups.min(axis=0), F32.type(ml_dtypes.finfo(dtype).eps / 2)  # type: ignore[no-untyped-call]
    offsets = stored(low - np.abs(low) * margin)
    scales = stored(np.maximum((groups.max(axis=0) - offsets) / top * (1 + margin), smallest))
    codes = codes_for(scales, offsets)
    for _ in range(REFITS if bits == 4 else 0):
        mean_code, mean = codes.sum(axis=0) / size, groups.sum(axis=0) / size
        spread = np.maximum(((codes - mean_code) ** 2).sum(axis=0), 1)
        scales = stored(np.maximum(((codes - mean_code) * groups).sum(axis=0) / spread, smallest))
        offsets = stored(mean - scales * mean_code)
        codes = codes_for(scales, offsets)
    per_group = (each.astype(dtype).reshape(len(block), -1) for each in (scales, offsets))
    return Rounded(_as_rows(codes.astype(np.uint8)).reshape(block.shape), *per_group)


def _as_columns(block: Array, size: int) -> Array:
    """Returns float32 with one group a column, so that every pass runs along whole rows."""
    if block.dtype != BF16 or size % 2:
        return np.ascontiguousarray(widened(block).reshape(-1, size).T)
    # Transposing costs by the item, whatever its size, so two weights move as one.
    pairs = np.ascontiguousarray(raw(block).view("<u4").reshape(-1, size // 2).T)
    bits = np.empty((size, pairs.shape[1]), np.uint32)
    np.left_shift(pairs, 16, out=bits[0::2])
    np.bitwise_and(pairs, 0xFFFF0000, out=bits[1::2])
    return bits.view(F32)


def _as_rows(codes: Array) -> Array:
    """Undoes `_as_columns` for bytes, of which up to four move as one."""
    while codes.itemsize < 4 and len(codes) % 2 == 0:
        joined = codes[1::2].astype(f"<u{2 * codes.itemsize}")
        joined <<= 8 * codes.itemsize
        codes = np.bitwise_or(joined, codes[0::2], out=joined)
    return np.ascontiguousarray(codes.T).view(np.uint8)


def _steps(groups: Array, scales: Array, zeros: Array, top: int, out: Array) -> Array:
    steps: Array = np.divide(groups, scales, out=out)
    np.rint(steps, out=steps)
    np.maximum(steps, -zeros, out=steps)
    np.minimum(steps, top - zeros, out=steps)
    return steps


def _best(groups: Array, top: int, grids: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """Refits each grid's scale by least squares, and keeps the one that leaves the least error."""
    buffer = np.empty_like(groups)

    def refit(scales: Array, zeros: Array) -> tuple[Array, Array, Array]:
        steps = _steps(groups, scales, zeros, top, out=buffer)
        # This sum is of small whole numbers, and so exact in any order.
        squares = np.einsum("ij,ij->j", steps, steps)
        overlap = np.multiply(steps, groups, out=steps).sum(axis=0)
        refitted = overlap / np.maximum(squares, 1)
        return overlap * refitted, refitted, zeros

    most, best_scales, best_zeros = refit(*grids[0])
    for gain, scales, zeros in starmap(refit, grids[1:]):
        wins, most = gain > most, np.maximum(gain, most)
        best_scales, best_zeros = np.where(wins, scales, best_scales), np.where(wins, zeros, best_zeros)
    return best_scales, best_zeros


def round_as_mlc(block: Array, size: int, dtype: DType) -> Rounded:
    """Rounds as MLC's own converter does, each operation in the model's type. The last group is filled up."""
    if block.dtype == CODED:
        return from_coded(block, size, dtype)
    count, width = block.shape
    groups = np.pad(block, [(0, 0), (0, -width % size)]).reshape(count, -1, size)
    scales = np.abs(groups).max(axis=2) / MLC_ZERO
    # A group of zeros has the scale 0, and any code would do.
    steps = groups / np.where(scales == 0, 1, scales)[..., None]
    codes = np.rint(steps + MLC_ZERO).clip(0, 2 * MLC_ZERO).astype(np.uint8).reshape(count, -1)
    codes[:, width:] = 0
    return Rounded(codes, scales, np.full(scales.shape, MLC_ZERO, np.uint8))

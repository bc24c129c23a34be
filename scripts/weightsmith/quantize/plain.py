"""Plain rounding: groups of weights to the nearest integer codes, with one scale a group.

Only elementwise float32 operations and sums in a fixed order are used, so every processor gives the
same codes. A block that the quantiser has rounded already keeps its codes.
"""

import numpy as np

from weightsmith.model.quantized import CODED, SMALLEST_SCALES, Rounded, from_coded
from weightsmith.model.tensors import F32, Array, DType, widened

# How many steps to spread a group over, beyond those that there are: clipping its extremes can pay.
EXTRA_STEPS = (0.0, -0.5, 0.5)
MLC_ZERO = 7


def round_groups(block: Array, size: int, bits: int, dtype: DType, *, zero_points: bool) -> Rounded:
    """Rounds each group, with 4 bits at its best scale. Scales are positive, as TensorRT wants them."""
    if block.dtype == CODED:
        return from_coded(block, size, dtype)
    # One group a column, so that every pass runs along whole rows.
    groups = np.ascontiguousarray(widened(block).reshape(-1, size).T)
    top, middle = 2**bits - 1, 2 ** (bits - 1)
    low, high = np.minimum(groups.min(axis=0), 0), np.maximum(groups.max(axis=0), 0)
    reach = high - low if zero_points else np.maximum(high / (middle - 1), -low / (middle - (bits == 8))) * top
    smallest = F32.type(SMALLEST_SCALES[dtype]) if dtype != F32 else np.finfo(F32).tiny * 2**bits

    def grid(extra: float) -> tuple[Array, Array]:
        scales = np.maximum(reach / F32.type(top + extra), smallest)
        centred = np.rint(F32.type(top / 2) - (low + high) / 2 / scales).clip(0, top)
        return scales, centred if zero_points else np.full_like(scales, middle)

    scales, zeros = grid(0)
    if bits == 4:
        scales, zeros = _best(groups, top, [grid(extra) for extra in EXTRA_STEPS])
    scales = np.maximum(scales, smallest).astype(dtype)
    codes = (_steps(groups, scales.astype(F32), zeros, top) + zeros).astype(np.uint8)
    per_group = (len(block), -1)
    return Rounded(codes.T.reshape(block.shape), scales.reshape(per_group), zeros.astype(np.uint8).reshape(per_group))


def _steps(groups: Array, scales: Array, zeros: Array, top: int) -> Array:
    steps: Array = groups / scales
    np.rint(steps, out=steps)
    np.maximum(steps, -zeros, out=steps)
    np.minimum(steps, top - zeros, out=steps)
    return steps


def _best(groups: Array, top: int, grids: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """Refits each grid's scale by least squares, and keeps the one that leaves the least error."""
    gains, refitted = [], []
    for scales, zeros in grids:
        steps = _steps(groups, scales, zeros, top)
        overlap = (steps * groups).sum(axis=0)
        refitted.append(overlap / np.maximum(np.square(steps, out=steps).sum(axis=0), 1))
        gains.append(overlap * refitted[-1])
    winners = np.argmax(gains, axis=0)
    return np.choose(winners, refitted), np.choose(winners, [zeros for _, zeros in grids])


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

"""Chooses each group's scale and offset, and finds the nearest codes on a grid."""

from collections.abc import Iterator

import numpy as np

from weightsmith.model.grid import Grid
from weightsmith.model.quantized import SMALLEST_SCALES, decode
from weightsmith.model.tensors import F32, Array

# How far a grid may reach, as shares of the group's range. Clipping its extremes often pays.
REACHES = (1.0, 0.96, 0.92, 0.88, 0.84, 0.78, 1.05)


def storable(grid: Grid, scales: Array) -> Array:
    """As the format will hold them, and never 0."""
    dtype = np.dtype(grid.scale_type)
    least = F32.type(SMALLEST_SCALES[dtype])
    sizes = np.maximum(np.abs(scales), least)
    stored: Array = (np.copysign(sizes, scales) if grid.signed_scales else sizes).astype(dtype).astype(F32)
    return stored


def nearest_codes(grid: Grid, values: Array, scales: Array, offsets: Array) -> Array:
    steps = (values - offsets) / scales if grid.offset == "minimum" else values / scales + offsets
    if grid.levels:
        levels = np.array(grid.levels, F32)
        return np.searchsorted((levels[1:] + levels[:-1]) / 2, steps).astype(np.uint8)
    codes: Array = np.minimum(np.maximum(np.rint(steps), 0), 2**grid.bits - 1).astype(np.uint8)
    return codes


def choose_scales(grid: Grid, groups: Array, importance: Array) -> tuple[Array, Array]:
    """Takes one group's weights as [inputs, outputs], and how much an error in each input counts."""
    best_scales, best_offsets = np.ones((2, groups.shape[1]), F32)
    least = np.full(groups.shape[1], np.inf, F32)
    for scales, offsets in _candidates(grid, groups.min(axis=0), groups.max(axis=0)):
        errors = groups - decode(grid, nearest_codes(grid, groups, scales, offsets), scales, offsets)
        loss = importance @ np.square(errors, out=errors)
        better = loss < least
        least[better], best_scales[better], best_offsets[better] = loss[better], scales[better], offsets[better]
    return best_scales, best_offsets


def _candidates(grid: Grid, low: Array, high: Array) -> Iterator[tuple[Array, Array]]:
    top = 2**grid.bits - 1
    for reach in REACHES:
        # With more codes, the same number of steps is a smaller share.
        reach = 1 + (reach - 1) * 15 / top
        if grid.offset == "fixed":
            first, last = (grid.levels[0], grid.levels[-1]) if grid.levels else (-grid.zero, top - grid.zero)
            zeros = np.full_like(low, grid.zero)
            yield storable(grid, reach * np.maximum(low / first, high / last)), zeros
            if grid.signed_scales:
                yield storable(grid, -reach * np.maximum(-high / first, -low / last)), zeros
        elif grid.offset == "zero_point":
            below, above = np.minimum(low, 0), np.maximum(high, 0)
            scales = storable(grid, reach * (above - below) / top)
            middle = np.floor(top / 2 - (below + above) / 2 / scales)
            yield scales, middle.clip(0, top)
            yield scales, (middle + 1).clip(0, top)
        else:
            scales = storable(grid, reach * (high - low) / top)
            for minima in (low, (low + high - top * scales) / 2, high - top * scales):
                yield scales, minima.astype(grid.scale_type).astype(F32)

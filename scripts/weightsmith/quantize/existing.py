"""Codes that are already there: puts weights that were once quantised onto a target's grid without rounding them again.

They are found from the values, so a source's method, its group size and the type that it was saved in play no part.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from weightsmith.model.grid import Grid
from weightsmith.model.quantized import SMALLEST_SCALES, Rounded
from weightsmith.model.tensors import BF16, BLOCK_VALUES, F32, Array, widened
from weightsmith.quantize.existing_blocks import codes_in_blocks
from weightsmith.quantize.lattice import ROUNDING, Lattice, as_groups, find_lattice

# In steps: how far a weight may move because the target's scale or offset is a 16-bit number. It is what bfloat16 does
# to the last of 16 codes. Rounding again moves weights by up to half a step.
FARTHEST = 1 / 16
# Below this, float16 loses bits, and a smaller scale would lose more.
SUBNORMAL = 2.0**-14
SAMPLED_ROWS = 4
LARGEST = {"float16": 65504}


def existing_codes(rows: Array, grid: Grid) -> Rounded | None:
    """Returns the codes of rows of floats if the grid holds every one of their values, and else None.

    Scales and offsets are float32. Each row's codes depend on that row alone, and rows of zeros lie on any grid.
    """
    if grid.levels or rows.shape[1] % (grid.block or grid.group):
        return None
    # A few groups are enough to tell an ordinary matrix.
    sample = rows[:: -(-len(rows) // SAMPLED_ROWS), : grid.block or grid.group]
    if len(np.unique(widened(sample[-1, : grid.group]))) > 2**grid.bits or _codes_of(sample, grid) is None:
        return None
    height, parts = max(1, BLOCK_VALUES // rows.shape[1]), []
    for start in range(0, len(rows), height):
        if (part := _codes_of(rows[start : start + height], grid)) is None:
            return None
        parts.append(vars(part).values())
    return Rounded(*(np.concatenate(each) for each in zip(*parts, strict=True) if each[0] is not None))


def _codes_of(rows: Array, grid: Grid) -> Rounded | None:
    with np.errstate(over="ignore"):
        groups = as_groups(rows, grid.group)
    # A runtime decodes into the scales' type, where such a weight would overflow.
    if not np.abs(groups.weights).max() <= LARGEST.get(grid.scale_type, np.inf):
        return None
    # 8-bit codes are so fine that they would come near to any origin, and blocks have to be exact.
    only_through_zero = grid.bits == 8 or bool(grid.block and grid.offset == "fixed")
    lattice = find_lattice(groups, 2**grid.bits - 1, only_through_zero=only_through_zero)
    if lattice is None:
        return None
    with np.errstate(all="ignore"):
        if grid.block:
            return codes_in_blocks(lattice, grid, len(rows))
        placed = _best_placement(lattice, grid, any_will_do=groups.rounding == ROUNDING[BF16])
    if not np.isfinite(placed.moves).all():
        return None
    codes = (lattice.places * placed.factors.astype(np.int16) + placed.shifts.astype(np.int16)).astype(np.uint8)
    per_group = (each.astype(F32).reshape(len(rows), -1) for each in (placed.scales, placed.offsets))
    return Rounded(codes.T.reshape(rows.shape), *per_group)


@dataclass(frozen=True)
class Placement:
    """For each group, a way to store it: a weight's code is its place on the lattice times a factor, plus a shift."""

    factors: Array
    shifts: Array
    scales: Array
    offsets: Array
    moves: Array
    """How far the weight that moves most is from the lattice. Infinite where the grid does not hold the group."""


def _best_placement(lattice: Lattice, grid: Grid, any_will_do: Array) -> Placement:
    """Of equally exact ones the first wins, so scales are as large as they can be, and positive where they can be."""
    count, top = len(lattice.steps), 2**grid.bits - 1
    ends = np.stack([lattice.places.min(axis=0), lattice.places.max(axis=0)]).astype(np.float64)
    best = Placement(*np.zeros((5, count)))
    best.moves[:] = np.inf
    left, sizes = np.arange(count), np.abs(lattice.origins + lattice.steps * ends).max(axis=0)
    near_enough = np.where(any_will_do | (sizes < SUBNORMAL), np.finfo(F32).max, sizes * ROUNDING[F32])
    # A group that uses only every second or third code has a lattice whose step may not be a 16-bit number.
    for finer in range(1, top + 1):
        for factor in (finer, -finer) if grid.signed_scales or grid.offset == "minimum" else (finer,):
            left = left[(best.moves[left] > near_enough[left]) & (finer * (ends[1, left] - ends[0, left]) <= top)]
            if not left.size:
                return best
            own = Lattice(ends[:, left], lattice.steps[left], lattice.origins[left])
            for placed in _placements(own, factor, grid):
                is_better = placed.moves < best.moves[left]
                for part, values in vars(placed).items():
                    getattr(best, part)[left[is_better]] = values[is_better]
    return best


def _placements(ends: Lattice, factor: int, grid: Grid) -> Iterator[Placement]:
    """Takes each group's lowest and highest place, and yields the ways to store it with this factor."""
    top, dtype = 2**grid.bits - 1, np.dtype(grid.scale_type)
    exact, smallest = ends.steps / factor, SMALLEST_SCALES[dtype]
    scales = np.copysign(np.maximum(np.abs(exact), smallest), factor).astype(F32).astype(dtype).astype(np.float64)
    places, wanted = ends.places * factor, ends.origins + ends.steps * ends.places
    least_shifts, most_shifts = -places.min(axis=0), top - places.max(axis=0)
    allowed = np.maximum(np.abs(exact) * FARTHEST, top * smallest)

    def placement(shifts: Array, offsets: Array, values: Array) -> Placement:
        moves = np.where(ends.steps > 0, np.abs(values - wanted).max(axis=0), 0)
        fits = (least_shifts <= shifts) & (shifts <= most_shifts) & (moves <= allowed)
        return Placement(np.full(len(scales), factor), shifts, scales, offsets, np.where(fits, moves, np.inf))

    if grid.offset == "minimum":
        for spare in range(int((most_shifts - least_shifts)[ends.steps > 0].max(initial=0)) + 1):
            shifts = least_shifts + spare
            offsets = (ends.origins - exact * shifts).astype(F32).astype(dtype).astype(np.float64)
            yield placement(shifts, offsets, scales * (places + shifts) + offsets)
        return
    # MLX puts its minimum a whole number of steps from zero, and then rounds the scale.
    from_zero = np.rint(ends.origins / scales)
    zeros = np.full(len(scales), grid.zero, np.float64)
    if grid.offset == "zero_point":
        zeros = zeros.clip(least_shifts - from_zero, most_shifts - from_zero).clip(0, top)
    yield placement(zeros + from_zero, zeros, scales * (places + from_zero))

"""Codes that are already there, for the k-quants, whose groups' scales are multiples of their block's.

Those multiples have too few bits to come near to any scale, so only what they hold exactly is kept: a k-quant's own
values, and matrices with one scale for a block or a whole row.
"""

from dataclasses import dataclass

import numpy as np

from weightsmith.model.grid import Grid
from weightsmith.model.quantized import Rounded
from weightsmith.model.tensors import F16, F32, Array
from weightsmith.quantize.lattice import ROUNDING, Lattice


@dataclass(frozen=True)
class _Ways:
    """All ways to store the groups, in the groups' order. A code is a weight's place times a factor, plus a shift."""

    groups: Array
    factors: Array
    shifts: Array
    scales: Array
    minimums: Array
    doubts: Array
    """How far float32's arithmetic may have moved the group's weights."""

    def only(self, chosen: Array) -> "_Ways":
        return _Ways(*(values[chosen] for values in vars(self).values()))


def codes_in_blocks(lattice: Lattice, grid: Grid, rows: int) -> Rounded | None:
    """Returns the codes of so many rows if every block holds its groups' lattices, and else None."""
    # Where the codes have more bits than the source's, there are many finer steps, and they are seldom needed.
    has_spare_bits = 2 * np.ptp(lattice.places, axis=0).max() < 2**grid.bits
    quick = _codes(lattice, _all_ways(lattice, grid, 1), grid, rows) if has_spare_bits else None
    return quick or _codes(lattice, _all_ways(lattice, grid, 2**grid.bits - 1), grid, rows)


def _codes(lattice: Lattice, ways: _Ways, grid: Grid, rows: int) -> Rounded | None:
    count = len(lattice.steps)
    blocks = np.zeros((count * grid.group // grid.block, 2), F32)
    if len(np.unique(ways.groups)) < count:
        return None
    for number in range(2 if grid.offset == "minimum" else 1):
        values = -ways.minimums if number else ways.scales
        # A scale's error grows with each step.
        spans = np.ptp(lattice.places, axis=0)[ways.groups] * np.abs(ways.factors)
        doubts = ways.doubts + np.abs(values) * ROUNDING[F32] if number else ways.doubts / np.maximum(spans, 1)
        if (shared := _block_scales(ways, values, doubts, grid)) is None:
            return None
        blocks[:, number] = shared
        ways = ways.only(_is_multiple(values, shared[ways.groups * grid.group // grid.block], doubts, grid))
    ways = ways.only(np.unique(ways.groups, return_index=True)[1])
    d, dmin = np.repeat(blocks, grid.block // grid.group, axis=0).T
    scales = d * _multiples(ways.scales, d).astype(F32)
    offsets: Array = np.full(count, grid.zero, F32)
    if grid.offset == "minimum":
        offsets = -(dmin * _multiples(-ways.minimums, dmin).astype(F32))
    codes = (lattice.places * ways.factors + ways.shifts).astype(np.uint8).T
    codes, scales, offsets = (each.reshape(rows, -1) for each in (codes, scales, offsets))
    return Rounded(codes, scales, offsets, blocks.reshape(rows, -1, 2))


def _all_ways(lattice: Lattice, grid: Grid, finest: int) -> _Ways:
    """A group that leaves codes unused may have had a finer step, or a lower minimum."""
    top, has_minimum = 2**grid.bits - 1, grid.offset == "minimum"
    lowest, highest = lattice.places.min(axis=0), lattice.places.max(axis=0)
    factors = np.arange(0 if has_minimum else -finest, finest + 1, dtype=np.int16)
    ends = lowest[:, None] * factors, highest[:, None] * factors
    least, most = -np.minimum(*ends), top - np.maximum(*ends)
    if not has_minimum:
        least, most = np.maximum(least, grid.zero), np.minimum(most, grid.zero)
    # The factor 0 stands for a scale of 0, which holds only equal weights, and without a minimum only zeros.
    is_flat = lowest == highest if has_minimum else lattice.steps == 0
    is_possible = np.where(factors == 0, is_flat[:, None], lattice.steps[:, None] > 0) & (least <= most)
    groups, columns = np.nonzero(is_possible)
    counts = (most - least)[groups, columns] + 1
    spare = np.arange(counts.sum()) - np.repeat(np.cumsum(counts, dtype=np.int64) - counts, counts)
    groups, columns = np.repeat(groups, counts), np.repeat(columns, counts)
    factors, shifts = factors[columns], (least[groups, columns] + spare).astype(np.int16)
    steps, origins, lowest = lattice.steps[groups], lattice.origins[groups], lowest[groups]
    scales = np.where(factors == 0, 0, steps / factors)
    minimums = origins + steps * lowest - scales * (lowest * factors + shifts)
    doubts = 2 * ROUNDING[F32] * np.maximum(np.abs(origins + steps * lowest), np.abs(origins + steps * highest[groups]))
    return _Ways(groups, factors, shifts, scales, minimums, doubts)


def _block_scales(ways: _Ways, values: Array, doubts: Array, grid: Grid) -> Array | None:
    """Returns for each block a float16 number, such that each of its groups has a multiple of it among its values."""
    size, count = grid.block // grid.group, ways.groups[-1] + 1
    owners = ways.groups // size
    # The candidates come from the block's group with the fewest ways. One that may be 0 tells nothing.
    may_be_zero = np.bincount(ways.groups, np.abs(values) <= doubts, count) > 0
    choices = np.where(may_be_zero, np.inf, np.bincount(ways.groups)).reshape(-1, size)
    is_left: Array = np.isfinite(choices.min(axis=1))
    telling = np.flatnonzero((ways.groups % size == choices.argmin(axis=1)[owners]) & is_left[owners])
    multiples = np.array([each for each in grid.multiples if each], np.float64)
    candidates = (values[telling, None] / multiples).astype(F32).astype(F16).astype(np.float64)
    by_way, by_multiple = np.nonzero(np.abs(candidates * multiples - values[telling, None]) <= doubts[telling, None])
    candidates, blocks = candidates[by_way, by_multiple], owners[telling[by_way]]
    # Large block scales first: they leave the most multiples for the other groups.
    order = np.lexsort((-np.abs(candidates), blocks))
    candidates, blocks, found = candidates[order], blocks[order], np.zeros(len(is_left))
    while is_left.any():
        tried, firsts = np.unique(blocks, return_index=True)
        if len(tried) < is_left.sum():
            return None
        found[tried], own = candidates[firsts], np.flatnonzero(is_left[owners])
        holds = _is_multiple(values[own], found[owners[own]], doubts[own], grid)
        is_left &= ~(np.bincount(ways.groups[own], holds, count) > 0).reshape(-1, size).all(axis=1)
        is_untried = is_left[blocks]
        is_untried[firsts] = False
        candidates, blocks = candidates[is_untried], blocks[is_untried]
    return found


def _multiples(values: Array, of: Array) -> Array:
    return np.where(of == 0, 0, np.rint(values / of))


def _is_multiple(values: Array, of: Array, doubts: Array, grid: Grid) -> Array:
    multiples = _multiples(values, of).clip(grid.multiples[0], grid.multiples[-1])
    is_multiple: Array = np.abs(multiples * of - values) <= doubts
    return is_multiple

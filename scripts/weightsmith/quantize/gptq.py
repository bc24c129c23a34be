"""GPTQ: rounds a matrix one input at a time, and lets the inputs that are still to come make up for each error.

The method is that of Frantar, Ashkboos, Hoefler and Alistarh, "GPTQ: Accurate Post-Training Quantization for Generative
Pre-trained Transformers" (2022). The Hessian of a matmul's squared error is the sum of x xᵀ over its inputs x.

The scales are chosen first (static groups), so the inputs can be taken largest first (activation order), and no format
needs an index of them. A last pass of coordinate descent fits each scale and code again.
"""

from collections.abc import Iterator

import numpy as np

from weightsmith.model.grid import Grid
from weightsmith.model.quantized import SMALLEST_SCALES, Rounded, decode
from weightsmith.model.tensors import F32, Array

INPUTS_A_BLOCK = 64
PANEL_COLUMNS = 128
# Added to the diagonal, as shares of each entry and of their mean. A short text misleads about rare inputs.
OWN_DAMPING, MEAN_DAMPING = 0.3, 0.01
# How far a grid may reach, as shares of the group's range. Clipping its extremes often pays.
REACHES = (1.0, 0.96, 0.92, 0.88, 0.84, 0.78, 1.05)


class Gptq:
    """Rounds the matrices that read one input. Inside, a matrix is [inputs, outputs]."""

    def __init__(self, hessian: Array, grid: Grid, damping: float = 0) -> None:
        """Overwrites the Hessian. `damping` is a further share of its diagonal's mean."""
        diagonal = np.diagonal(hessian).copy()
        mean = diagonal.mean() or F32.type(1)
        np.fill_diagonal(hessian, (1 + OWN_DAMPING) * diagonal + (MEAN_DAMPING + damping) * mean)
        hessian /= mean
        self._grid, self._hessian = grid, hessian
        # The largest inputs go first, while the most others are left to make up for them.
        self._order = np.argsort(-diagonal, kind="stable")
        # The paper takes the Cholesky factor of the inverse. The same updates follow, with no inversion, from the lower
        # triangular L for which H = LᵀL. That is the usual factor of H with its inputs reversed, turned back.
        backwards = self._order[::-1]
        reversed_factor = _cholesky(hessian[np.ix_(backwards, backwards)])
        factor = reversed_factor[::-1, ::-1].T
        # What an input's error costs, once the later ones have made up for it as far as they can.
        self._importance = np.empty_like(diagonal)
        self._importance[self._order] = np.square(np.diagonal(factor))
        factor /= np.diagonal(factor).copy()[:, None]
        self._compensation = factor
        """In the order of rounding: how much of each earlier input's error an input takes over."""

    @classmethod
    def plain(cls, width: int, grid: Grid) -> "Gptq":
        """Returns one for which all inputs count alike and none makes up for another, so it rounds to the nearest."""
        return cls(np.eye(width, dtype=F32), grid)

    def round(self, rows: Array) -> Rounded:
        """Returns the codes and scales for any number of a matrix's rows, in float32."""
        weights, grid = np.ascontiguousarray(rows.T), self._grid
        groups = zip(weights.reshape(-1, grid.group, len(rows)), self._importance.reshape(-1, grid.group), strict=True)
        scales, offsets = map(np.stack, zip(*(_choose_scales(grid, *group) for group in groups), strict=True))
        codes = self._first_pass(weights, scales, offsets)
        self._refine(weights, codes, scales, offsets)
        return Rounded(codes.T, scales.T, offsets.T)

    def _first_pass(self, weights: Array, scales: Array, offsets: Array) -> Array:
        codes, errors, grid = np.empty(weights.shape, np.uint8), np.empty_like(weights), self._grid
        for start in range(0, len(weights), INPUTS_A_BLOCK):
            stop = start + INPUTS_A_BLOCK
            inputs, shares = self._order[start:stop], np.ascontiguousarray(self._compensation[start:stop, :stop])
            wanted = weights[inputs] + shares[:, :start] @ errors[:start]
            for place, input_ in enumerate(inputs.tolist()):
                done, scale, offset = start + place, scales[input_ // grid.group], offsets[input_ // grid.group]
                target = wanted[place] + shares[place, start:done] @ errors[start:done]
                codes[input_] = _nearest_codes(grid, target, scale, offset)
                errors[done] = weights[input_] - decode(grid, codes[input_], scale, offset)
        return codes

    def _refine(self, weights: Array, codes: Array, scales: Array, offsets: Array) -> None:
        """Fits each group's scale and then its codes again, now that all other errors are known."""
        grid = self._grid
        by_groups = codes.reshape(-1, grid.group, codes.shape[1])
        errors = weights - decode(grid, by_groups, scales[:, None], offsets[:, None]).reshape(weights.shape)
        for group, (scale, offset) in enumerate(zip(scales, offsets, strict=True)):
            span = slice(group * grid.group, (group + 1) * grid.group)
            own, gradient = self._hessian[span, span], self._hessian[span] @ errors
            before = errors[span].copy()
            steps = decode(grid, codes[span], np.ones_like(scale), 0 * offset if grid.offset == "minimum" else offset)
            curvature = np.einsum("io,io->o", steps, own @ steps)
            change = np.einsum("io,io->o", steps, gradient) / np.where(curvature > 0, curvature, 1)
            scale[:] = _storable(grid, scale * np.clip(1 + change / scale, 0.5, 1.5))
            values = decode(grid, codes[span], scale, offset)
            moved = weights[span] - values - before
            for place in range(grid.group):
                target = values[place] + (gradient[place] + own[place] @ moved) / own[place, place]
                by_groups[group, place] = _nearest_codes(grid, target, scale, offset)
                moved[place] += values[place] - decode(grid, by_groups[group, place], scale, offset)
            errors[span] += moved


def _cholesky(matrix: Array) -> Array:
    """Factors in place, into the lower triangle. numpy would take five times the memory, for its float64 copies."""
    for start in range(0, len(matrix), PANEL_COLUMNS):
        stop = start + PANEL_COLUMNS
        panel = matrix[start:, start:stop]
        panel -= matrix[start:, :start] @ matrix[start:stop, :start].T
        panel[:PANEL_COLUMNS] = np.linalg.cholesky(panel[:PANEL_COLUMNS])
        panel[PANEL_COLUMNS:] = panel[PANEL_COLUMNS:] @ np.linalg.inv(panel[:PANEL_COLUMNS]).T
    return matrix


def _storable(grid: Grid, scales: Array) -> Array:
    """Returns the scales as the format will hold them, and never 0."""
    dtype = np.dtype(grid.scale_type)
    least = F32.type(SMALLEST_SCALES[dtype])
    sizes = np.maximum(np.abs(scales), least)
    stored: Array = (np.copysign(sizes, scales) if grid.signed_scales else sizes).astype(dtype).astype(F32)
    return stored


def _nearest_codes(grid: Grid, values: Array, scales: Array, offsets: Array) -> Array:
    steps = (values - offsets) / scales if grid.offset == "minimum" else values / scales + offsets
    if grid.levels:
        levels = np.array(grid.levels, F32)
        return np.searchsorted((levels[1:] + levels[:-1]) / 2, steps).astype(np.uint8)
    codes: Array = np.minimum(np.maximum(np.rint(steps), 0), 2**grid.bits - 1).astype(np.uint8)
    return codes


def _choose_scales(grid: Grid, groups: Array, importance: Array) -> tuple[Array, Array]:
    """Returns the scales and offsets that lose the least on one group of inputs, each weighted by its importance."""
    best_scales, best_offsets = np.ones((2, groups.shape[1]), F32)
    least = np.full(groups.shape[1], np.inf, F32)
    for scales, offsets in _candidates(grid, groups.min(axis=0), groups.max(axis=0)):
        errors = groups - decode(grid, _nearest_codes(grid, groups, scales, offsets), scales, offsets)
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
            yield _storable(grid, reach * np.maximum(low / first, high / last)), zeros
            if grid.signed_scales:
                yield _storable(grid, -reach * np.maximum(-high / first, -low / last)), zeros
        elif grid.offset == "zero_point":
            below, above = np.minimum(low, 0), np.maximum(high, 0)
            scales = _storable(grid, reach * (above - below) / top)
            middle = np.floor(top / 2 - (below + above) / 2 / scales)
            yield scales, middle.clip(0, top)
            yield scales, (middle + 1).clip(0, top)
        else:
            scales = _storable(grid, reach * (high - low) / top)
            for minima in (low, (low + high - top * scales) / 2, high - top * scales):
                yield scales, minima.astype(grid.scale_type).astype(F32)

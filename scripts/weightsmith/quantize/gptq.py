"""GPTQ: rounds a matrix one input at a time, and lets the inputs that are still to come make up for each error.

The scales are chosen first, so the inputs can be taken in any order, and no format needs an index of them.
"""

import numpy as np

from weightsmith.model.grid import Grid
from weightsmith.model.quantized import Rounded, decode
from weightsmith.model.tensors import F32, Array
from weightsmith.quantize.scales import choose_scales, nearest_codes, storable

INPUTS_A_BLOCK = 64
PANEL_COLUMNS = 128
# Added to the diagonal, as shares of each entry and of their mean. A short text misleads about rare inputs.
OWN_DAMPING, MEAN_DAMPING = 0.3, 0.01


def _cholesky(matrix: Array) -> Array:
    """In place, in the lower triangle. numpy's would take five times the memory, since it works on float64 copies."""
    for start in range(0, len(matrix), PANEL_COLUMNS):
        stop = start + PANEL_COLUMNS
        panel = matrix[start:, start:stop]
        panel -= matrix[start:, :start] @ matrix[start:stop, :start].T
        panel[:PANEL_COLUMNS] = np.linalg.cholesky(panel[:PANEL_COLUMNS])
        panel[PANEL_COLUMNS:] = panel[PANEL_COLUMNS:] @ np.linalg.inv(panel[:PANEL_COLUMNS]).T
    return matrix


class Gptq:
    """For all the matrices that read one input. Inside, a matrix is [inputs, outputs]."""

    def __init__(self, moments: Array, grid: Grid, damping: float = 0) -> None:
        """Takes the moments over. `damping` is a further share of their mean."""
        sizes = np.diagonal(moments).copy()
        mean = sizes.mean() or F32.type(1)
        np.fill_diagonal(moments, (1 + OWN_DAMPING) * sizes + (MEAN_DAMPING + damping) * mean)
        moments /= mean
        self._grid, self._moments = grid, moments
        # The largest inputs go first, while the most others are left to make up for them.
        self._order = np.argsort(-sizes, kind="stable")
        backwards = self._order[::-1]
        factor = _cholesky(moments[np.ix_(backwards, backwards)])[::-1, ::-1].T
        # What an input's error costs, once the later ones have made up for it as far as they can.
        self._importance = np.empty_like(sizes)
        self._importance[self._order] = np.square(np.diagonal(factor))
        factor /= np.diagonal(factor).copy()[:, None]
        self._feedback = factor

    def round(self, rows: Array) -> Rounded:
        weights, grid = np.ascontiguousarray(rows.T), self._grid
        groups = zip(weights.reshape(-1, grid.group, len(rows)), self._importance.reshape(-1, grid.group), strict=True)
        scales, offsets = map(np.stack, zip(*(choose_scales(grid, *group) for group in groups), strict=True))
        codes = self._first_pass(weights, scales, offsets)
        self._refine(weights, codes, scales, offsets)
        return Rounded(codes.T, scales.T, offsets.T)

    def _first_pass(self, weights: Array, scales: Array, offsets: Array) -> Array:
        codes, errors, grid = np.empty(weights.shape, np.uint8), np.empty_like(weights), self._grid
        for start in range(0, len(weights), INPUTS_A_BLOCK):
            stop = start + INPUTS_A_BLOCK
            inputs, feedback = self._order[start:stop], np.ascontiguousarray(self._feedback[start:stop, :stop])
            wanted = weights[inputs] + feedback[:, :start] @ errors[:start]
            for place, input_ in enumerate(inputs.tolist()):
                done, scale, offset = start + place, scales[input_ // grid.group], offsets[input_ // grid.group]
                target = wanted[place] + feedback[place, start:done] @ errors[start:done]
                codes[input_] = nearest_codes(grid, target, scale, offset)
                errors[done] = weights[input_] - decode(grid, codes[input_], scale, offset)
        return codes

    def _refine(self, weights: Array, codes: Array, scales: Array, offsets: Array) -> None:
        """Fits each group's scale and then its codes again, now that all other errors are known."""
        grid = self._grid
        by_groups = codes.reshape(-1, grid.group, codes.shape[1])
        errors = weights - decode(grid, by_groups, scales[:, None], offsets[:, None]).reshape(weights.shape)
        for group, (scale, offset) in enumerate(zip(scales, offsets, strict=True)):
            span = slice(group * grid.group, (group + 1) * grid.group)
            own, pull = self._moments[span, span], self._moments[span] @ errors
            before = errors[span].copy()
            steps = decode(grid, codes[span], np.ones_like(scale), 0 * offset if grid.offset == "minimum" else offset)
            curvature = np.einsum("io,io->o", steps, own @ steps)
            change = np.einsum("io,io->o", steps, pull) / np.where(curvature > 0, curvature, 1)
            scale[:] = storable(grid, scale * np.clip(1 + change / scale, 0.5, 1.5))
            values = decode(grid, codes[span], scale, offset)
            moved = weights[span] - values - before
            for place in range(grid.group):
                target = values[place] + (pull[place] + own[place] @ moved) / own[place, place]
                by_groups[group, place] = nearest_codes(grid, target, scale, offset)
                moved[place] += values[place] - decode(grid, by_groups[group, place], scale, offset)
            errors[span] += moved

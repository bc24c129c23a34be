"""Gives a writer the codes that a source's matrices already have on its grid, as tensors of the type `CODED`."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from weightsmith.model.grid import Grid
from weightsmith.model.projections import siblings
from weightsmith.model.quantized import CODED, Rounded
from weightsmith.model.tensors import Array, Tensor, mapped_blocks
from weightsmith.quantize.existing import existing_codes


def may_lie_on(matrix: Tensor, grid: Grid) -> bool:
    """Returns whether the grid holds the middle row, which is quick and tells an ordinary matrix."""
    middle = matrix.shape[0] // 2
    return existing_codes(matrix.read(middle, middle + 1), grid) is not None


def lies_on(matrix: Tensor, grid: Grid, threads: int = 1) -> bool:
    """Returns whether the grid holds every value of a matrix of floats. A constant one was never quantised."""

    def extremes(rows: Array) -> set[float] | None:
        return None if existing_codes(rows, grid) is None else {float(rows.min()), float(rows.max())}

    if not may_lie_on(matrix, grid):
        return False
    values: set[float] = set()
    for found in mapped_blocks(matrix, extremes, threads):
        if found is None:
            return False
        values |= found
    return len(values) > 1


def held_codes(rows: Array, grid: Grid) -> Rounded:
    """Returns the codes of some rows of a matrix that is known to lie on the grid."""
    rounded = existing_codes(rows, grid)
    assert rounded is not None, "each row's codes depend on that row alone"
    return rounded


def with_kept_codes(
    codes: Mapping[str, Tensor], matrices: Mapping[str, Tensor], grid: Grid, threads: int
) -> dict[str, Tensor]:
    """Returns the quantiser's codes, and those of each other matrix that lies on the grid.

    The latter are found again as they are read, so that no matrix is held in memory.
    """
    return dict(codes) | {
        name: _coded(matrix, partial(held_codes, grid=grid))
        for name, matrix in matrices.items()
        if name not in codes and len(matrix.shape) == 2 and lies_on(matrix, grid, threads)
    }


def with_siblings_rounded(
    codes: Mapping[str, Tensor], matrices: Mapping[str, Tensor], plainly: Callable[[Array], Rounded]
) -> dict[str, Tensor]:
    """Adds plain codes for the matrices that are stacked with one that has codes, since a stack has one type."""
    others = (other for name in codes for other in siblings(name, matrices) if other not in codes)
    return dict(codes) | {name: _coded(matrices[name], plainly) for name in others}


def _coded(matrix: Tensor, rounding: Callable[[Array], Rounded]) -> Tensor:
    def read(start: int, stop: int) -> Array:
        rounded = rounding(matrix.read(start, stop))
        block = np.empty(rounded.codes.shape, CODED).reshape(*rounded.scales.shape, -1)
        block["code"] = rounded.codes.reshape(block.shape)
        block["scale"], block["offset"] = rounded.scales[..., None], rounded.offsets[..., None]
        return block.reshape(stop - start, -1)

    return Tensor(matrix.shape, CODED, read, matrix.origin)

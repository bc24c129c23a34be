"""Moves a matrix so that it makes up for the error of the matrices that were rounded before it.

The new matrix is the ridge regression from its inputs in the rounded model to its outputs in the source, drawn towards
the source's matrix. Qronos (Zhang et al., 2025) and QEP (Arai and Ichikawa, 2025) do much the same.
"""

from concurrent.futures import Executor
from typing import Any

import numpy as np
import torch

from weightsmith.model.grid import Leeway
from weightsmith.model.tensors import F32, Array
from weightsmith.quantize.hessians import damping_of, on_device_of
from weightsmith.quantize.parts import Part

# Far more than GPTQ's. With less, the layers learn the calibration text, and the KL on other texts rises.
DAMPING = (2.0, 0.01)
# How much of the grid's leeway the correction may use.
LEEWAY_SHARE = 0.5
ROWS_FOR_A_WORKER = 384


class Correction:
    """For the matrices that read one input."""

    def __init__(self, hessian: Any, cross: Any, *, has_outputs: bool) -> None:
        """`cross` is the sum of x yᵀ. y is the same token's input in the source, or the output that it should get."""
        self._cross, self._has_outputs = cross, has_outputs
        self._damping, self._mean = damping_of(hessian, DAMPING)
        damped = hessian / self._mean
        damped.diagonal().add_(self._damping / self._mean)
        self._factor = torch.linalg.cholesky(damped)

    def corrected(self, rows: Array, part: Part, outputs: Array, leeway: Leeway, pool: Executor) -> Array:
        """Returns where to aim for some of a part's rows, which give these outputs of the product."""
        columns = part.columns

        def move_tile(start: int) -> Array:
            tile = slice(start, start + ROWS_FOR_A_WORKER)
            source = on_device_of(self._factor, rows[tile].take(columns.argsort(), axis=1)).T
            if self._has_outputs:
                wanted = self._cross[:, on_device_of(source, outputs[tile])] * part.piece.scale
            else:
                wanted = self._cross @ source
            wanted = (wanted + self._damping[:, None] * source) / self._mean
            halfway = torch.linalg.solve_triangular(self._factor, wanted, upper=False)
            fitted = torch.linalg.solve_triangular(self._factor.T, halfway, upper=True)
            return _within(leeway, rows[tile], (fitted - source).T.cpu().numpy().take(columns, axis=1))

        return np.concatenate(list(pool.map(move_tile, range(0, len(rows), ROWS_FOR_A_WORKER))))


def _within(leeway: Leeway, rows: Array, moves: Array) -> Array:
    """Returns the moved rows. A part of a long move still helps, and leaves the row where the gate can know it."""
    squares = np.maximum(np.einsum("ij,ij->i", rows, rows), np.finfo(F32).tiny)
    with np.errstate(over="ignore"):
        lengths = np.sqrt(np.einsum("ij,ij->i", moves, moves) / squares)
        gains = np.abs(np.einsum("ij,ij->i", moves, rows)) / squares
        excess = np.maximum(lengths / leeway.row_error, gains / leeway.gain_error) / LEEWAY_SHARE
    moved: Array = rows + moves / np.maximum(excess, 1)[:, None]
    return moved

"""Moves a matrix so that it makes up for the error of the matrices that were rounded before it.

The new matrix is the ridge regression from its inputs in the rounded model to its outputs in the source, drawn towards
the source's matrix. Qronos (Zhang et al., 2025) and QEP (Arai and Ichikawa, 2025) do much the same.
"""

from concurrent.futures import Executor
from typing import Any

import numpy as np
import torch

from weightsmith.model.grid import CORRECTION_SHARE, Leeway
from weightsmith.model.tensors import F32, Array
from weightsmith.quantize.cholesky import Damping, damped_factor, mean_of_diagonal, solved
from weightsmith.quantize.hessians import on_device_of
from weightsmith.quantize.parts import Part
from weightsmith.running.tiles import even_tiles, for_each

# Far more than GPTQ's. With less, the layers learn the calibration text, and the KL on other texts rises.
DAMPING = Damping(2.0, 0.01)
ROWS_FOR_A_WORKER = 512


class Correction:
    """For the matrices that read one input."""

    def __init__(self, hessian: Any, cross: Any, pool: Executor, *, has_outputs: bool) -> None:
        """`cross` is the sum of x yᵀ, and is used up.

        y is the same token's input in the source, or the output that it should get.
        """
        mean, order = mean_of_diagonal(hessian), torch.arange(len(hessian), device=hessian.device)
        self._cross, self._has_outputs, self._pool = cross.div_(mean), has_outputs, pool
        self._damping = DAMPING.added_to(hessian) / mean
        self._factor = damped_factor(hessian, order, DAMPING, pool)
        if not has_outputs:
            # One linear map then fits every row, so the system is solved once, in the place of the sum.
            self._cross.diagonal().add_(self._damping)
            for_each(self._solve_in_place, even_tiles(len(hessian), ROWS_FOR_A_WORKER), pool)
            del self._factor

    def _solve_in_place(self, columns: slice) -> None:
        self._cross[:, columns] = solved(self._factor, self._cross[:, columns])

    def corrected(self, rows: Array, part: Part, outputs: Array, leeway: Leeway) -> Array:
        """Returns where to aim for some of a part's rows, which give these outputs of the product."""
        columns, inputs, aims = part.columns, part.columns.argsort(), np.empty_like(rows)

        def move(tile: slice) -> None:
            source = on_device_of(self._cross, rows[tile].take(inputs, axis=1))
            if self._has_outputs:
                wanted = self._cross[:, on_device_of(source, outputs[tile])] * part.piece.scale
                fitted = solved(self._factor, wanted + self._damping[:, None] * source.T).T
            else:
                fitted = source @ self._cross.T
            aims[tile] = _within(leeway, rows[tile], (fitted - source).cpu().numpy().take(columns, axis=1))

        for_each(move, even_tiles(len(rows), ROWS_FOR_A_WORKER), self._pool)
        return aims


def _within(leeway: Leeway, rows: Array, moves: Array) -> Array:
    """Returns the moved rows. A part of a long move still helps, and leaves the row where the gate can know it."""
    squares = np.maximum(np.einsum("ij,ij->i", rows, rows), np.finfo(F32).tiny)
    with np.errstate(over="ignore"):
        lengths = np.sqrt(np.einsum("ij,ij->i", moves, moves) / squares)
        gains = np.abs(np.einsum("ij,ij->i", moves, rows)) / squares
        excess = np.maximum(lengths / leeway.row_error, gains / leeway.gain_error) / CORRECTION_SHARE
    moved: Array = rows + moves / np.maximum(excess, 1)[:, None]
    return moved

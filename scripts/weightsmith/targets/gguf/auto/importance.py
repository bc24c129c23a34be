"""Carries the sensitivities of the checkpoint's matrices over to a GGUF's tensors, through the converter's map."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from weightsmith.model.tensor_map import Mapped, Piece, TensorMap, by_expert
from weightsmith.model.tensors import Array, Tensor


class Measured(Protocol):
    """A matrix's Fisher diagonal, summed for each output and for each input. A stack has a line for each expert."""

    @property
    def rows(self) -> Array:
        """Returns the sum for each output."""

    @property
    def columns(self) -> Array:
        """Returns the sum for each input."""


@dataclass(frozen=True)
class Importance:
    """The same for a GGUF's tensor, with one line for each expert, or a single line."""

    rows: Array
    columns: Array
    """All zeros where nothing was measured."""


def importances(
    tensor_map: TensorMap, tensors: Mapping[str, Tensor], measured: Mapping[str, Measured]
) -> dict[str, Importance]:
    """Returns one for each matrix or stack. Where the text never reached it, its weights count as the median's do."""
    found = {name: _importance(each, tensors, measured) for name, each in tensor_map.items() if len(each.shape) > 1}
    for_each_weight = [each.rows.mean() / each.columns.shape[1] for each in found.values() if each.rows.any()]
    usual = np.median(for_each_weight or [1])
    for each in (each for each in found.values() if not each.rows.any()):
        each.rows[:] = usual * each.columns.shape[1]
    return found


def _importance(mapped: Mapped, tensors: Mapping[str, Tensor], measured: Mapping[str, Measured]) -> Importance:
    experts, (height, width) = math.prod(mapped.shape[:-2]), mapped.shape[-2:]
    rows, columns, start = np.zeros(experts * height), np.zeros((experts, width)), 0
    for expert, piece in (part for whole in mapped.pieces for part in by_expert(whole, tensors)):
        places = np.arange(start, start + len(piece.rows))
        start += len(places)
        if piece.source in measured:
            rows[places], shares = _of_piece(piece, expert, tensors[piece.source], measured[piece.source])
            # One matrix of the source can become several of a stack, as DeepSeek's heads do.
            for number in np.unique(places // height):
                columns[number] += shares * rows[places[places // height == number]].sum()
    return Importance(rows.reshape(experts, height), columns)


def _of_piece(piece: Piece, expert: int | None, source: Tensor, measured: Measured) -> tuple[Array, Array]:
    """Returns the sum for each of the piece's rows, and each column's share of those."""
    down, along = (each if expert is None else each[expert] for each in (measured.rows, measured.columns))
    # A GGUF's rows are a matmul's outputs, unless the runtime multiplies from the other side.
    if len(along) != source.shape[-2 if piece.transposed else -1]:
        down, along = along, down
    taken = along[np.array(piece.columns) % len(along)].astype(float)
    if not taken.any():
        return np.zeros(len(piece.rows)), taken
    # An error in a weight that was scaled up counts for that much less.
    factor = taken.sum() / along.sum(dtype=float) / piece.scale**2
    return down[np.array(piece.rows) % len(down)] * factor, taken / taken.sum()

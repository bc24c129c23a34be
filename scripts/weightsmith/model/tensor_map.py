"""Which of the checkpoint's weights each tensor of an artifact holds, and in what order."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from weightsmith.model.names import Shape
from weightsmith.model.slices import stacked
from weightsmith.model.tensors import F32, Array, Tensor, widened

MAP = "map"
"""The role of a map's folder among a step's inputs."""
MAP_FILE = "map.json"

Indices = range | tuple[int, ...]


@dataclass(frozen=True)
class Piece:
    """Consecutive rows of an artifact's tensor: `source[rows][:, columns] * scale`.

    Both tensors count as matrices, with all axes but the last joined. So a stack of experts is one tall matrix.
    """

    source: str
    """The tensor's name in the checkpoint."""
    rows: Indices
    columns: Indices
    transposed: bool = False
    """The source is transposed before `rows` and `columns` are taken."""
    scale: float = 1.0


@dataclass(frozen=True)
class Mapped:
    shape: Shape
    pieces: tuple[Piece, ...] = ()
    """From top to bottom. There are none where the converter does more than move and scale, as in `1 + weight`."""


TensorMap = dict[str, Mapped]
"""By the artifact's names, in its order."""


def as_indices(numbers: Sequence[int]) -> Indices:
    """Returns a range where the numbers rise evenly, so that equal indices compare equal and take no room."""
    step = numbers[1] - numbers[0] if len(numbers) > 1 else 1
    even = range(numbers[0], numbers[-1] + 1, max(step, 1))
    return even if list(even) == list(numbers) else tuple(numbers)


def unchanged(name: str, shape: Shape) -> Mapped:
    """Returns the entry of a tensor that is only renamed."""
    return Mapped(shape, (Piece(name, range(math.prod(shape[:-1])), range(shape[-1])),))


def as_matrix(tensor: Tensor) -> Tensor:
    """Joins all axes but the last. A vector becomes one row."""
    if len(tensor.shape) == 1:
        return replace(tensor, shape=(1, *tensor.shape), read=lambda start, stop: tensor.whole()[None][start:stop])
    if len(tensor.shape) == 2:
        return tensor
    height, width = math.prod(tensor.shape[1:-1]), tensor.shape[-1]

    def read(start: int, stop: int) -> Array:
        first = start // height
        rows = _read_experts(tensor, first, math.ceil(stop / height)).reshape(-1, width)
        return rows[start - first * height : stop - first * height]

    return replace(tensor, shape=(tensor.shape[0] * height, width), read=read)


@lru_cache(maxsize=2)
def _read_experts(stack: Tensor, start: int, stop: int) -> Array:
    """A stack is read by whole experts, and one of those holds many blocks of rows."""
    return stack.read(start, stop)


def reshaped(matrix: Tensor, shape: Shape) -> Tensor:
    """Undoes `as_matrix`."""
    if len(shape) == 1:
        return replace(matrix, shape=shape, read=lambda start, stop: matrix.whole()[0, start:stop])
    height = math.prod(shape[1:-1])
    return replace(
        matrix, shape=shape, read=lambda start, stop: matrix.read(start * height, stop * height).reshape(-1, *shape[1:])
    )


def piece_tensor(piece: Piece, tensors: Mapping[str, Tensor]) -> Tensor:
    """Returns the piece's values, read lazily from the checkpoint. They keep its type unless they are scaled."""
    source = as_matrix(tensors[piece.source])

    def read(start: int, stop: int) -> Array:
        rows = piece.rows[start:stop]
        block = _take(source, piece.columns, rows).T if piece.transposed else _take(source, rows, piece.columns)
        return np.ascontiguousarray(block if piece.scale == 1 else widened(block) * F32.type(piece.scale))

    return Tensor((len(piece.rows), len(piece.columns)), source.dtype if piece.scale == 1 else F32, read, source.origin)


def by_expert(piece: Piece, tensors: Mapping[str, Tensor]) -> list[tuple[int | None, Piece]]:
    """Cuts a piece where its source's experts end, and returns each part with its expert's number.

    That is None unless the source is a stack of matrices.
    """
    shape = tensors[piece.source].shape
    if len(shape) != 3:
        return [(None, piece)]
    if piece.transposed:
        return [(piece.columns[0] // shape[1], piece)]
    runs = groupby(piece.rows, lambda row: row // shape[1])
    return [(expert, replace(piece, rows=as_indices(list(rows)))) for expert, rows in runs]


def _take(matrix: Tensor, rows: Indices, columns: Indices) -> Array:
    first = min(rows)
    block: Array = matrix.read(first, max(rows) + 1)[_index(rows, first)][:, _index(columns)]
    return block


def _index(indices: Indices, first: int = 0) -> Any:
    if isinstance(indices, range):
        return slice(indices.start - first, indices.stop - first, indices.step)
    return np.array(indices) - first


def mapped_tensor(mapped: Mapped, tensors: Mapping[str, Tensor]) -> Tensor:
    """Returns the artifact's tensor before any rounding, read lazily from the checkpoint."""
    name = mapped.pieces[0].source
    if mapped == unchanged(name, tensors[name].shape):
        return tensors[name]
    parts = [piece_tensor(piece, tensors) for piece in mapped.pieces]
    return reshaped(stacked(parts, tensors[name].origin), mapped.shape)


def save_map(folder: Path, tensor_map: TensorMap) -> None:
    """Writes the map as JSON, on one line since a permutation lists every row."""
    stated = {
        name: {"shape": each.shape, "pieces": [vars(piece) for piece in each.pieces]}
        for name, each in tensor_map.items()
    }
    text = json.dumps(stated, default=lambda span: {"range": [span.start, span.stop, span.step]})
    (folder / MAP_FILE).write_text(text, encoding="utf-8")


def read_map(folder: Path) -> TensorMap:
    """Reads what `save_map` wrote."""

    def indices(stated: Any) -> Indices:
        return range(*stated["range"]) if isinstance(stated, dict) else tuple(stated)

    def piece(stated: Any) -> Piece:
        return Piece(**stated | {"rows": indices(stated["rows"]), "columns": indices(stated["columns"])})

    stated = json.loads((folder / MAP_FILE).read_text(encoding="utf-8"))
    return {name: Mapped(tuple(each["shape"]), tuple(map(piece, each["pieces"]))) for name, each in stated.items()}

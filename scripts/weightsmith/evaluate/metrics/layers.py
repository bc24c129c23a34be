"""How far an artifact's weights are from the source's, layer by layer."""

import math
import re
from collections.abc import Iterator, Mapping

import numpy as np

from weightsmith.model.names import EMBEDDING, HEAD
from weightsmith.model.tensor_map import as_matrix
from weightsmith.model.tensors import Array, Tensor, widened

# A foreign decoder's tensors are known by the artifact's names alone.
LAYER = re.compile(r"(?:(?:model|backbone)\.(?:language_model\.)?layers|blk)\.(\d+)\.")
ENDS = {EMBEDDING: "embedding", HEAD: "head", "token_embd.weight": "embedding", "output.weight": "head"}


def row_blocks(wanted: Tensor, given: Tensor) -> Iterator[tuple[int, Array, Array]]:
    """Yields blocks of both tensors' rows in float32, each after the number of its first row."""
    if len(wanted.shape) == 3:
        # A damaged row would be lost among the others of its expert.
        wanted, given = as_matrix(wanted), as_matrix(given)
    for start, stop in wanted.spans():
        first, second = (widened(t.read(start, stop)).reshape(stop - start, -1) for t in (wanted, given))
        yield start, first, second


class LayerErrors:
    """The RMS error of a layer's matrices, over their RMS."""

    def __init__(self) -> None:
        self._squares: dict[str, list[float]] = {}

    def add(self, name: str, wanted: Array, given: Array) -> None:
        """Counts a block of rows towards its layer. Vectors and tensors of no layer are left out."""
        layer = match[1] if (match := LAYER.match(name)) else ENDS.get(name)
        if layer and wanted.shape[1] > 1:
            squares = self._squares.setdefault(layer, [0.0, 0.0])
            for index, values in enumerate((given - wanted, wanted)):
                squares[index] += float(np.einsum("ij,ij->i", values, values).sum(dtype=np.float64))

    def merge(self, other: "LayerErrors") -> None:
        """Adds the sums that another thread has made."""
        for layer, (error, size) in other._squares.items():
            squares = self._squares.setdefault(layer, [0.0, 0.0])
            squares[:] = squares[0] + error, squares[1] + size

    def figures(self) -> dict[str, float]:
        """Returns the errors from the embedding through the layers to the head."""
        layers = sorted(filter(str.isdigit, self._squares), key=int)
        squares = {name: self._squares[name] for name in ("embedding", *layers, "head") if name in self._squares}
        return {
            name: math.sqrt(error / size) if 0 < size < math.inf else 0.0 for name, (error, size) in squares.items()
        }


def layer_errors(wanted: Mapping[str, Tensor], given: Mapping[str, Tensor]) -> dict[str, float]:
    """Returns each layer's relative RMS error, for two sets of tensors with the same names."""
    errors = LayerErrors()
    for name, tensor in wanted.items():
        for _, *rows in row_blocks(tensor, given[name]):
            errors.add(name, *rows)
    return errors.figures()


def relative_error(wanted: Tensor, given: Tensor) -> float:
    """Returns the RMS error over the RMS, which is infinite for a tensor of zeros."""
    error = size = 0.0
    for _, first, second in row_blocks(wanted, given):
        error, size = error + float(np.square(second - first).sum()), size + float(np.square(first).sum())
    return math.sqrt(error / size) if size else math.inf

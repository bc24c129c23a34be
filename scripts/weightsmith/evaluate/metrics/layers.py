"""How far an artifact's weights are from the source's, layer by layer."""

import math
import re
from collections.abc import Iterator, Mapping

import numpy as np

from weightsmith.model.names import EMBEDDING, HEAD
from weightsmith.model.tensor_map import as_matrix
from weightsmith.model.tensors import F32, Array, Tensor, widened

# A foreign decoder's tensors are known by the artifact's names alone.
LAYER = re.compile(r"(?:(?:model|backbone)\.(?:language_model\.)?layers|blk)\.(\d+)\.")
ENDS = {EMBEDDING: "embedding", HEAD: "head", "token_embd.weight": "embedding", "output.weight": "head"}


def row_blocks(wanted: Tensor, given: Tensor) -> Iterator[tuple[int, Array, Array]]:
    """Yields blocks of both tensors' rows in float32, each after the number of its first row."""
    if len(wanted.shape) == 3:
        # A damaged row would be lost among the others of its expert.
        wanted, given = as_matrix(wanted), as_matrix(given)
    for start, stop in wanted.spans():
        blocks = (each.read(start, stop).reshape(stop - start, -1) for each in (wanted, given))
        first, second = (block if block.dtype == F32 else widened(block) for block in blocks)
        yield start, first, second


def row_products(first: Array, second: Array) -> Array:
    """Returns the dot product of each pair of rows, as a column."""
    products: Array = np.einsum("ij,ij->i", first, second)[:, None]
    return products


def row_rms(rows: Array) -> Array:
    """Returns the root of each row's mean square, as a column."""
    roots: Array = np.sqrt(row_products(rows, rows) / rows.shape[1])
    return roots


def block_sums(wanted: Array, given: Array) -> Array:
    """Sums the squares of the source and of the error, and the products of source and artifact."""
    with np.errstate(invalid="ignore", over="ignore"):
        error = given - wanted
        pairs = ((wanted, wanted), (error, error), (wanted, given))
        return np.array([row_products(*pair).sum(dtype=np.float64) for pair in pairs])


class LayerErrors:
    """The RMS error of a layer's matrices, over their RMS."""

    def __init__(self) -> None:
        self._squares: dict[str, list[float]] = {}

    def add(self, name: str, tensor: Tensor, sums: Array) -> None:
        """Counts some `block_sums` of a tensor towards its layer. Vectors and tensors of no layer are left out."""
        layer = match[1] if (match := LAYER.match(name)) else ENDS.get(name)
        if layer and math.prod(tensor.shape[1:]) > 1:
            squares = self._squares.setdefault(layer, [0.0, 0.0])
            squares[:] = squares[0] + float(sums[1]), squares[1] + float(sums[0])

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
            errors.add(name, tensor, block_sums(*rows))
    return errors.figures()


def relative_error(wanted: Tensor, given: Tensor) -> float:
    """Returns the RMS error over the RMS, which is infinite for a tensor of zeros."""
    error = size = 0.0
    for _, first, second in row_blocks(wanted, given):
        error, size = error + float(np.square(second - first).sum()), size + float(np.square(first).sum())
    return math.sqrt(error / size) if size else math.inf

"""The Hessians of a model's matrices, on disk: all that calibrated rounding needs to know of a text.

A matrix's Hessian, as in GPTQ (Frantar et al., 2022), is the sum of x xᵀ over its inputs x. Matrices that read one
input share it. It is kept as a triangle of float16 correlations, about as large as the matrices in 16 bits.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from weightsmith.base.jsonfiles import read_json, write_json
from weightsmith.model.safetensors_file import read_safetensors, write_safetensors
from weightsmith.model.tensors import F16, F32, Array, array_tensor, raw

INDEX = "index.json"


def matrix_name(name: str, expert: int | None = None) -> str:
    """Returns a matrix's name in the index. `expert` is its number in a tensor that stacks all experts."""
    return name if expert is None else f"{name}.{expert}"


class Hessians:
    """A folder of them, with an index that gives each matrix of the checkpoint the key of its Hessian."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._keys: dict[str, str] = read_json(folder / INDEX)

    def key(self, name: str, expert: int | None = None) -> str | None:
        """Returns None for a matrix that no token was multiplied by, such as an expert that the text never reached."""
        return self._keys.get(matrix_name(name, expert))

    def width(self, key: str) -> int:
        """Returns the number of inputs, without reading the Hessian."""
        return read_safetensors(self._folder / f"{key}.safetensors")["sizes"].size

    def read(self, key: str) -> Array:
        """Returns a new float32 array of [inputs, inputs]."""
        return read_hessian(self._folder, key)


def save_index(folder: Path, keys: Mapping[str, str]) -> None:
    """Writes the index, from each matrix's `matrix_name` to its key."""
    write_json(folder / INDEX, dict(sorted(keys.items())))


def save_hessian(folder: Path, key: str, hessian: Array) -> None:
    """Writes a Hessian, of which only the upper triangle has to be filled."""
    sizes = np.sqrt(np.diagonal(hessian))
    inverse = 1 / np.where(sizes > 0, sizes, 1)
    rows = [(row[n + 1 :] * inverse[n] * inverse[n + 1 :]).astype(F16) for n, row in enumerate(hessian)]
    tensors = {"sizes": array_tensor(sizes, key), "correlations": array_tensor(np.concatenate(rows), key)}
    write_safetensors(folder / f"{key}.safetensors", tensors, lambda tensor: [raw(tensor.whole())])


def read_hessian(folder: Path, key: str) -> Array:
    """Returns what `save_hessian` wrote, with both triangles."""
    stored = read_safetensors(folder / f"{key}.safetensors")
    sizes, triangle = stored["sizes"].whole(), stored["correlations"].whole()
    hessian, end = np.eye(len(sizes), dtype=F32), 0
    for n in range(len(sizes)):
        start, end = end, end + len(sizes) - n - 1
        hessian[n, n + 1 :] = hessian[n + 1 :, n] = triangle[start:end].astype(F32)
    hessian *= sizes
    hessian *= sizes[:, None]
    return hessian

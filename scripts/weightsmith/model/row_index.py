"""Tells where the rows of a matrix come from, for other people's converters that stack and rename matrices."""

from collections.abc import Mapping

import numpy as np

from weightsmith.model.tensors import F32, Array, DType, Tensor, widened


def row_hashes(tensor: Tensor, dtype: DType = F32) -> Array:
    """Returns a hash of each whole row's values in this type. Hashes can be compared only within one process."""
    with np.errstate(over="ignore"):
        blocks = (widened(tensor.read(*span)).astype(dtype).reshape(-1, tensor.shape[-1]) for span in tensor.spans())
        return np.fromiter((hash(row.tobytes()) for block in blocks for row in block), np.int64)


class RowIndex:
    """The rows of some matrices, by their values. Of equal rows, the first stands for all."""

    def __init__(self, matrices: Mapping[str, Tensor], dtype: DType = F32) -> None:
        self._names = list(matrices)
        hashes = [row_hashes(matrix, dtype) for matrix in matrices.values()]
        self._starts = np.cumsum([0, *map(len, hashes)])
        self._hashes, self._places = np.unique(np.concatenate([np.zeros(0, np.int64), *hashes]), return_index=True)

    def has(self, hashes: Array) -> Array:
        """Returns for each row whether one of the matrices has it."""
        if not len(self._hashes):
            return np.zeros(len(hashes), bool)
        found: Array = self._hashes[np.searchsorted(self._hashes, hashes) % len(self._hashes)] == hashes
        return found

    def gathered(self, hashes: Array, parallel: Mapping[str, Tensor]) -> Tensor | None:
        """Returns the rows that `parallel`, such as the matrices' codes, has where these are. None if one is not."""
        if not self.has(hashes).all():
            return None
        places = self._places[np.searchsorted(self._hashes, hashes)]
        owners = np.searchsorted(self._starts, places, side="right") - 1
        first = parallel[self._names[owners[0]]]

        def read(start: int, stop: int) -> Array:
            block = np.empty((stop - start, first.shape[1]), first.dtype)
            for owner in np.unique(owners[start:stop]):
                is_own = owners[start:stop] == owner
                rows = places[start:stop][is_own] - self._starts[owner]
                block[is_own] = parallel[self._names[owner]].read(int(rows.min()), int(rows.max()) + 1)[
                    rows - rows.min()
                ]
            return block

        return Tensor((len(hashes), first.shape[1]), first.dtype, read, first.origin)

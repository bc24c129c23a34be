"""A GGUF file, with its tensors read lazily."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as TensorType

from weightsmith.base.errors import UserError
from weightsmith.model.gguf.header import read_header
from weightsmith.model.gguf.tensor_types import stored_bytes
from weightsmith.model.names import Shape
from weightsmith.model.tensors import BF16, F16, F32, Array, Tensor, file_tensor

FLOAT_TYPES = {TensorType.F32: F32, TensorType.F16: F16, TensorType.BF16: BF16}
Dequantize = Callable[[Array, TensorType], Array]
"""Takes rows of bytes and their type, and returns rows of float32."""


@dataclass(frozen=True)
class StoredTensor:
    name: str
    type: TensorType
    shape: Shape
    """In numpy's order, which is the reverse of the file's."""
    path: Path
    offset: int

    def decoded(self, dequantize: Dequantize = gguf.dequantize) -> Tensor:
        """Returns a lazy tensor: float types as they are, and the others dequantised to float32."""
        if self.type in FLOAT_TYPES:
            return file_tensor(self.path, self.offset, self.shape, FLOAT_TYPES[self.type], self.name)
        rows = (*self.shape[:-1], stored_bytes(self.shape[-1:], self.type))
        packed = file_tensor(self.path, self.offset, rows, np.dtype(np.uint8), self.name)

        def read(start: int, stop: int) -> Array:
            try:
                with np.errstate(invalid="ignore", over="ignore"):
                    if len(rows) == 1:
                        return dequantize(packed.whole(), self.type)[start:stop]
                    return dequantize(packed.read(start, stop), self.type)
            except NotImplementedError:
                fault = f"has the type {self.type.name}, which can't be decoded"
                raise UserError(f"{packed.origin} {fault}. Use a file of another type.") from None

        return Tensor(self.shape, F32, read, packed.origin)


@dataclass(frozen=True)
class GgufFile:
    metadata: dict[str, Any]
    tensors: dict[str, StoredTensor]


def read_gguf(path: Path) -> GgufFile:
    """Reads a file's keys and the places of its tensors, and none of their values."""
    metadata, entries = read_header(path)
    tensors = {
        each.name: StoredTensor(each.name, TensorType(each.type), each.shape, path, each.offset) for each in entries
    }
    return GgufFile(metadata, tensors)

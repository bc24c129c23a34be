"""ggml's own plain rounding, from the library in llama.cpp's image."""

import ctypes
import sys
from ctypes import c_bool, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from pathlib import Path

import numpy as np
from gguf import GGMLQuantizationType as TensorType

from weightsmith.base.errors import UserError
from weightsmith.model.gguf.tensor_types import stored_bytes
from weightsmith.model.tensors import F32, Array
from weightsmith.targets.gguf.encoding import WIDER


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(Path(sys.prefix) / "lib/libggml-base.so"))
    library.ggml_quantize_chunk.argtypes = (c_int, c_void_p, c_void_p, c_int64, c_int64, c_int64, c_void_p)
    library.ggml_validate_row_data.argtypes = (c_int, c_void_p, c_size_t)
    library.ggml_validate_row_data.restype = library.ggml_quantize_requires_imatrix.restype = c_bool
    return library


def round_plainly(block: Array, kind: TensorType, origin: str) -> Array:
    """Returns the rows' bytes in that type. One that needs an importance matrix gets the same for every column."""
    library, values = _library(), np.ascontiguousarray(block, F32)
    rows = np.zeros((len(values), stored_bytes(values.shape[1:], kind)), np.uint8)
    ones = np.ones(values.shape[1], F32)
    importance = ones.ctypes.data if library.ggml_quantize_requires_imatrix(int(kind)) else None
    library.ggml_quantize_chunk(kind, values.ctypes.data, rows.ctypes.data, 0, *values.shape, importance)
    if not library.ggml_validate_row_data(kind, rows.ctypes.data, rows.nbytes):
        raise UserError(f"{origin} holds {np.abs(values).max():.6g}, which {kind.name} can't hold. {WIDER}")
    return rows

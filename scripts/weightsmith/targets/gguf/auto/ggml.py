"""ggml's own rounding, so that a type is judged by what llama-quantize will make of it."""

import ctypes
import sys
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from weightsmith.model.gguf.tensor_types import TYPE_LAYOUTS, stored_bytes

Array = npt.NDArray[Any]


class _Traits(ctypes.Structure):
    _fields_ = (
        ("type_name", c_char_p),
        ("blck_size", c_int64),
        ("blck_size_interleave", c_int64),
        ("type_size", c_size_t),
        ("is_quantized", c_bool),
        ("to_float", ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_int64)),
    )


_library = ctypes.CDLL(str(Path(sys.prefix) / "lib/libggml-base.so"))
_library.ggml_get_type_traits.restype = ctypes.POINTER(_Traits)
_library.ggml_quantize_chunk.argtypes = (c_int, c_void_p, c_void_p, c_int64, c_int64, c_int64, c_void_p)


def decoded(rows: Array, kind: int) -> Array:
    """Returns float32 values. Takes the bytes of each row, and the number of their type."""
    layout = TYPE_LAYOUTS[kind]
    if layout.name == "F32":
        return rows.view(np.float32)
    values = np.empty((len(rows), rows.shape[1] // layout.block_bytes * layout.block_values), np.float32)
    _library.ggml_get_type_traits(kind).contents.to_float(rows.ctypes.data, values.ctypes.data, values.size)
    return values


def rounded(values: Array, kind: int, importance: Array) -> Array:
    """Returns the rows as they are after rounding to that type, with that importance for each column."""
    rows = np.empty((len(values), stored_bytes(values.shape[1:], kind)), np.uint8)
    _library.ggml_quantize_chunk(kind, values.ctypes.data, rows.ctypes.data, 0, *values.shape, importance.ctypes.data)
    return decoded(rows, kind)

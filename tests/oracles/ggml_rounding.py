"""The mean squared error that ggml's own rounding leaves, where all columns matter alike."""

import ctypes
import sys
from ctypes import c_int, c_int64, c_void_p
from pathlib import Path

import gguf
import numpy as np


def answer(rows, kinds):
    quantize = ctypes.CDLL(str(Path(sys.prefix) / "lib/libggml-base.so")).ggml_quantize_chunk
    quantize.argtypes = (c_int, c_void_p, c_void_p, c_int64, c_int64, c_int64, c_void_p)
    rows, errors = np.load(rows), {}
    importance = np.ones(rows.shape[1], np.float32)
    for name in kinds:
        kind = gguf.GGMLQuantizationType[name]
        packed = np.empty(gguf.quants.quant_shape_to_byte_shape(rows.shape, kind), np.uint8)
        quantize(kind, rows.ctypes.data, packed.ctypes.data, 0, *rows.shape, importance.ctypes.data)
        errors[name] = float(np.square(gguf.dequantize(packed, kind) - rows).mean())
    return errors

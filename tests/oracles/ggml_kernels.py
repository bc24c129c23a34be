"""Decodes packed rows with ggml's own code, and multiplies by them with its kernels for this processor."""

import ctypes
import sys
from ctypes import CFUNCTYPE, POINTER, Structure, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np

CONVERSION = CFUNCTYPE(None, c_void_p, c_void_p, c_int64)
DOT_PRODUCT = CFUNCTYPE(None, c_int, c_void_p, c_size_t, c_void_p, c_size_t, c_void_p, c_size_t, c_int)


class Traits(Structure):
    _fields_ = (
        *(("name", c_char_p), ("block", c_int64), ("interleave", c_int64), ("size", c_size_t)),
        *(("is_quantized", c_bool), ("to_float", CONVERSION)),
    )


class CpuTraits(Structure):
    _fields_ = (("from_float", CONVERSION), ("vec_dot", DOT_PRODUCT), ("vec_dot_type", c_int))


def answer(files, inputs):
    """Takes each file of rows with its type's number. Leaves the values and the products beside it."""
    base, cpu = (ctypes.CDLL(str(Path(sys.prefix) / f"lib/libggml-{name}.so")) for name in ("base", "cpu"))
    base.ggml_get_type_traits.restype, cpu.ggml_get_type_traits_cpu.restype = POINTER(Traits), POINTER(CpuTraits)
    cpu.ggml_cpu_init()
    inputs = np.float32(inputs)
    for path, kind in files.items():
        rows, kernels = np.load(path), cpu.ggml_get_type_traits_cpu(kind).contents
        values, products = np.empty((len(rows), len(inputs)), np.float32), np.empty(len(rows), np.float32)
        base.ggml_get_type_traits(kind).contents.to_float(rows.ctypes.data, values.ctypes.data, values.size)
        narrow = np.zeros(inputs.nbytes, np.uint8)
        to_narrow = cpu.ggml_get_type_traits_cpu(kernels.vec_dot_type).contents.from_float
        to_narrow(inputs.ctypes.data, narrow.ctypes.data, len(inputs))
        for number, row in enumerate(rows):
            kernels.vec_dot(len(inputs), products[number:].ctypes.data, 0, row.ctypes.data, 0, narrow.ctypes.data, 0, 1)
        np.savez(f"{path}.npz", values=values, products=products)

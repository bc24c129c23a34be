"""Matrix products in oneDNN, which PyTorch brings along on x86-64 and calls only with one type throughout.

Called directly, it widens 16-bit weights while it multiplies, and gives bfloat16's products in float32.
"""

import ctypes
import sys
import threading
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import torch

LIBRARY = Path(sys.prefix) / "lib/libdnnl.so.3"
# These are as in dnnl_types.h.
TYPES = {torch.float16: 1, torch.bfloat16: 2, torch.float32: 3}
CPU, IN_ORDER, IMPLEMENTATION = 1, 1, 8
LEFT, RIGHT, RESULT = 1, 33, 17
Sizes = c_int64 * 12
# For each thread. Experts get ever other numbers of tokens.
MOST_PREPARED = 256

Layout = tuple[tuple[int, ...], tuple[int, ...], Any]
"""A matrix's shape, strides and type."""


class _Argument(ctypes.Structure):
    _fields_ = (("role", c_int), ("memory", c_void_p))


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(str(LIBRARY))


class _Prepared:
    """A product of matrices with these layouts, for one thread. `is_fast` says whether oneDNN has a kernel for it."""

    def __init__(self, layouts: tuple[Layout, Layout, Layout], _threads: int) -> None:
        self._owned: list[tuple[Any, c_void_p]] = []
        try:
            engine = self._new("engine", "engine_create", CPU, c_size_t(0))
            left, right, result = (
                self._new("memory_desc", "memory_desc_create_with_strides", 2, Sizes(*shape), TYPES[kind], Sizes(*step))
                for shape, step, kind in layouts
            )
            product = self._new(
                "primitive_desc", "matmul_primitive_desc_create", engine, left, right, None, result, None
            )
        except NotImplementedError:
            self.is_fast = False
            return
        name = c_char_p()
        _library().dnnl_primitive_desc_query(product, IMPLEMENTATION, 0, byref(name))
        # For mixed types, the others are plain loops.
        self.is_fast = (name.value or b"").startswith(b"brg_matmul")
        if not self.is_fast:
            return
        self._primitive = self._new("primitive", "primitive_create", product)
        self._stream = self._new("stream", "stream_create", engine, IN_ORDER)
        self._memories = [self._new("memory", "memory_create", each, engine, None) for each in (left, right, result)]
        self._arguments = (_Argument * 3)(*map(_Argument, (LEFT, RIGHT, RESULT), self._memories))

    def run(self, *matrices: Any) -> None:
        for memory, matrix in zip(self._memories, matrices, strict=True):
            _library().dnnl_memory_set_data_handle(memory, c_void_p(matrix.data_ptr()))
        if status := _library().dnnl_primitive_execute(self._primitive, self._stream, 3, self._arguments):
            raise RuntimeError(f"oneDNN's matrix product failed with status {status}.")

    def _new(self, kind: str, function: str, *arguments: Any) -> c_void_p:
        handle = c_void_p()
        if _library()[f"dnnl_{function}"](byref(handle), *arguments):
            raise NotImplementedError(function)
        self._owned.append((_library()[f"dnnl_{kind}_destroy"], handle))
        return handle

    def __del__(self) -> None:
        for destroy, handle in reversed(self._owned):
            destroy(handle)


class _OfThread(threading.local):
    """oneDNN ties a product to the scratch memory of the thread that has prepared it."""

    def __init__(self) -> None:
        self.prepared = lru_cache(MOST_PREPARED)(_Prepared)


_of_thread = _OfThread()
_is_present = LIBRARY.exists()


def is_alike_on_any_threads(left: Any, right: Any) -> bool:
    """Tells whether each sum of left @ right stays in one thread.

    oneDNN splits sums only for a vector, for a transposed `left`, for two factors in float32, and with AMX.
    """
    is_for_amx = left.dtype != torch.float32 and torch.cpu._is_amx_tile_supported()
    is_of_matrices = min(len(left), *right.shape) > 1
    return bool(right.dtype.itemsize == 2 and left.is_contiguous() and is_of_matrices and not is_for_amx)


def multiply_into(result: Any, left: Any, right: Any) -> bool:
    """Sets `result` to left @ right and returns True, if oneDNN has a fast kernel for their types and layouts."""
    matrices = (left, right, result)
    if not _is_present or not all(
        type(each) is torch.Tensor and each.is_cpu and each.dtype in TYPES for each in matrices
    ):
        return False
    layouts = tuple((each.shape, each.stride(), each.dtype) for each in matrices)
    product = _of_thread.prepared(layouts, torch.get_num_threads())
    if product.is_fast:
        product.run(*matrices)
    return product.is_fast

"""Lazy tensors, read a block of rows at a time so that memory does not grow with the model."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import ml_dtypes
import numpy as np
import numpy.typing as npt

from weightsmith.base.errors import UserError
from weightsmith.model.names import Shape

T = TypeVar("T")
Array = npt.NDArray[Any]
DType = np.dtype[Any]

F32: DType = np.dtype(np.float32)
F16: DType = np.dtype(np.float16)
BF16: DType = np.dtype(ml_dtypes.bfloat16)
# The bits of infinity; without its sign, every non-finite value is at or above them.
INFINITY_BITS = {F32: 0x7F800000, F16: 0x7C00, BF16: 0x7F80}

# A block and its float32 working copies stay in the processor's cache. With smaller ones, threads queue for the GIL.
BLOCK_VALUES = 1 << 19


@dataclass(frozen=True)
class Tensor:
    shape: Shape
    dtype: DType
    read: Callable[[int, int], Array]
    """Rows from the first index up to the second."""
    origin: str
    """The file and the name that the user knows it by."""
    is_scalar: bool = False
    """It is read as one row, and stored with no dimension."""

    @property
    def size(self) -> int:
        """Returns the number of values."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """Returns the size of the values in their own type."""
        return self.size * self.dtype.itemsize

    def spans(self) -> Iterator[tuple[int, int]]:
        """Yields the bounds of its blocks of rows. They depend on the shape alone."""
        rows = max(1, BLOCK_VALUES // max(1, math.prod(self.shape[1:])))
        return ((start, min(start + rows, self.shape[0])) for start in range(0, self.shape[0], rows))

    def whole(self) -> Array:
        """Reads all rows into memory at once."""
        return self.read(0, self.shape[0])


def read_bytes(path: Path, offset: int, count: int) -> Array:
    """Reads part of a file without mapping it, since mapped pages would count as the process's memory."""
    data = np.empty(count, np.uint8)
    with path.open("rb", buffering=0) as handle:
        done = 0
        while done < count:
            got = os.preadv(handle.fileno(), [data[done:].data], offset + done)
            if not got:
                raise UserError(f"{path.name}: ends in the middle of a tensor. Download it again.")
            done += got
    return data


def file_tensor(path: Path, offset: int, shape: Shape, dtype: DType, name: str) -> Tensor:
    """Returns a lazy tensor whose values lie row by row in a file, from `offset` on."""
    is_scalar, shape = not shape, shape or (1,)
    row_bytes = math.prod(shape[1:]) * dtype.itemsize

    def read(start: int, stop: int) -> Array:
        data = read_bytes(path, offset + start * row_bytes, (stop - start) * row_bytes)
        return data.view(dtype).reshape(stop - start, *shape[1:])

    return Tensor(shape, dtype, read, f"{path.name}: {name}", is_scalar)


def array_tensor(array: Array, origin: str) -> Tensor:
    """Wraps an array that is in memory already, without a copy."""
    return Tensor(array.shape, array.dtype, lambda start, stop: array[start:stop], origin)


def cast(tensor: Tensor, dtype: DType) -> Tensor:
    """Returns a tensor whose blocks are converted to another type as they are read."""
    return replace(tensor, dtype=dtype, read=lambda start, stop: tensor.read(start, stop).astype(dtype))


def halves_to_pairs(tensor: Tensor, head_dim: int) -> Tensor:
    """Reorders the rows in each head of q or k from transformers' order to Meta's and llama.cpp's."""
    return _transpose_heads(tensor, (2, head_dim // 2))


def pairs_to_halves(tensor: Tensor, head_dim: int) -> Tensor:
    """Reorders the rows in each head of q or k from Meta's and llama.cpp's order to transformers'."""
    return _transpose_heads(tensor, (head_dim // 2, 2))


def _transpose_heads(tensor: Tensor, grid: tuple[int, int]) -> Tensor:
    head_dim = math.prod(grid)

    def read(start: int, stop: int) -> Array:
        first = start - start % head_dim
        heads = tensor.read(first, stop + -stop % head_dim)
        reordered = heads.reshape(-1, *grid, *heads.shape[1:]).swapaxes(1, 2).reshape(heads.shape)
        return reordered[start - first : stop - first]

    return replace(tensor, read=read)


def raw(block: Array) -> Array:
    """Returns a block's bytes as a flat array, with no copy if it is contiguous."""
    return np.ascontiguousarray(block).reshape(-1).view(np.uint8)


def widened(block: Array) -> Array:
    """Returns a float32 copy. From bfloat16 a shift is more than twice as fast as the cast."""
    if block.dtype != BF16:
        return block.astype(F32)
    bits: Array = block.view(np.uint16).astype(np.uint32)
    bits <<= 16
    return bits.view(F32)


def magnitude_bits(block: Array) -> Array:
    """Returns floats without their signs as integers, which compare in the same order and much faster."""
    bits = block.view(f"u{block.dtype.itemsize}")
    magnitudes: Array = bits & (np.iinfo(bits.dtype).max >> 1)
    return magnitudes


def largest_bits(block: Array) -> int:
    """Returns the largest of a block's `magnitude_bits`, with no copy of the block."""
    size = block.dtype.itemsize
    # As signed integers the positive floats are the largest, and as unsigned ones the negative.
    positive, negative = (int(block.view(f"{kind}{size}").max(initial=0)) for kind in "iu")
    return max(positive, negative - (1 << 8 * size - 1))


def all_finite(block: Array) -> bool:
    """Returns whether a block of float32, float16 or bfloat16 is free of NaN and infinity."""
    return largest_bits(block) < INFINITY_BITS[block.dtype]


def same_values(first: Tensor, second: Tensor) -> bool:
    """Returns whether two tensors are equal in shape and as float32, where NaN equals NaN."""
    return first.shape == second.shape and all(
        np.array_equal(first.read(*span).astype(F32), second.read(*span).astype(F32), equal_nan=True)
        for span in first.spans()
    )


def mapped_blocks(tensor: Tensor, work: Callable[[Array], T], threads: int) -> Iterator[T]:
    """Yields what `work` gives for each block, in order. The threads can't change the result."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[T]] = deque()
        for span in tensor.spans():
            pending.append(pool.submit(lambda rows: work(tensor.read(*rows)), span))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        for future in pending:
            yield future.result()


def encoded_blocks(tensor: Tensor, encode: Callable[[Array], Array], threads: int) -> Iterator[Array]:
    """Yields the bytes of each block once it is encoded, in order."""
    return mapped_blocks(tensor, lambda block: raw(encode(block)), threads)

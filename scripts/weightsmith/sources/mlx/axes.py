"""Lazy changes to the axes of a tensor, of which only the first can be read in parts."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from weightsmith.base.errors import UserError
from weightsmith.model.tensors import Array, Tensor


def moved_axis(tensor: Tensor, source: int, destination: int) -> Tensor:
    """Moves one axis of a tensor to another place. Neither may be the first."""
    shape = list(tensor.shape)
    shape.insert(destination, shape.pop(source))
    return replace(
        tensor, shape=tuple(shape), read=lambda start, stop: np.moveaxis(tensor.read(start, stop), source, destination)
    )


def combined(parts: Sequence[Tensor], combine: Callable[..., Array]) -> Tensor:
    """Returns a tensor that is computed from several.

    `combine` takes the same rows of each part, and keeps the first axis.
    """
    for part in parts:
        require_shape(part, part.shape[0] == parts[0].shape[0] and part.dtype == parts[0].dtype)
    try:
        no_rows = combine(*(np.empty((0, *part.shape[1:])) for part in parts))
    except ValueError:
        raise _misfit(parts[-1]) from None

    def read(start: int, stop: int) -> Array:
        return combine(*(part.read(start, stop) for part in parts))

    return replace(parts[0], shape=(parts[0].shape[0], *no_rows.shape[1:]), read=read)


def matrix_of(stack: Tensor, index: int) -> Tensor:
    """Returns one of a stack of matrices. Reading any of its rows reads it whole."""
    return replace(stack, shape=stack.shape[1:], read=lambda start, stop: _matrix(stack, index)[start:stop])


@lru_cache(maxsize=1)
def _matrix(stack: Tensor, index: int) -> Array:
    matrix: Array = stack.read(index, index + 1)[0]
    return matrix


def as_one_matrix(stack: Tensor) -> Tensor:
    """Returns the rows of a stack of matrices, one matrix after the other."""
    count, height, width = stack.shape

    def read(start: int, stop: int) -> Array:
        first = start // height
        touched = stack.read(first, -(-stop // height)).reshape(-1, width)
        return touched[start - first * height : stop - first * height]

    return replace(stack, shape=(count * height, width), read=read)


def as_stack(matrix: Tensor, count: int) -> Tensor:
    """Cuts a matrix into a stack of `count`, which undoes `as_one_matrix`."""
    height, width = matrix.shape[0] // count, matrix.shape[1]

    def read(start: int, stop: int) -> Array:
        return matrix.read(start * height, stop * height).reshape(-1, height, width)

    return replace(matrix, shape=(count, height, width), read=read)


def require_shape(tensor: Tensor, fits: bool) -> None:
    """Refuses the tensor, by its origin and shape, unless it `fits`."""
    if not fits:
        raise _misfit(tensor)


def _misfit(tensor: Tensor) -> UserError:
    return UserError(
        f"{tensor.origin} ({tensor.dtype}, {list(tensor.shape)}) is in MLX's layout, but does not fit the rest of its "
        "layer. Convert the model with mlx-lm again, or use the one that it was made from."
    )

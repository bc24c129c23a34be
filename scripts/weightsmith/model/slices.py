"""Lazy cuts and joins of tensors, and of a family's fused projections."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import numpy as np

from weightsmith.model.names import Shape
from weightsmith.model.tensors import F32, Array, Tensor, cast

# So that a family's code is not in the key of a step that needs none.
if TYPE_CHECKING:
    from weightsmith.model.spec import Spec


def rows(tensor: Tensor, first: int, stop: int) -> Tensor:
    """Returns the rows from `first` up to `stop`."""
    shape = (stop - first, *tensor.shape[1:])
    return replace(tensor, shape=shape, read=lambda start, end: tensor.read(first + start, first + end))


def columns(tensor: Tensor, first: int, stop: int) -> Tensor:
    """Returns a matrix's columns from `first` up to `stop`. Its rows are still read whole."""
    shape = (tensor.shape[0], stop - first)
    return replace(tensor, shape=shape, read=lambda start, end: tensor.read(start, end)[:, first:stop])


def transposed(tensor: Tensor) -> Tensor:
    """Returns the transpose. Unlike the others it holds a whole tensor, though only the one last read."""
    return replace(tensor, shape=tensor.shape[::-1], read=lambda start, stop: _whole(tensor).T[start:stop])


@lru_cache(maxsize=1)
def _whole(tensor: Tensor) -> Array:
    return tensor.whole()


def made_whole(shape: Shape, make: Callable[[], Array], origin: str) -> Tensor:
    """Returns a float32 tensor that can't be had by rows. Only the one that was last read is held."""
    return Tensor(shape, F32, lambda start, stop: _last_made(make)[start:stop], origin)


@lru_cache(maxsize=1)
def _last_made(make: Callable[[], Array]) -> Array:
    return make()


def cut(tensor: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    """Cuts a tensor into consecutive runs of rows with these lengths."""
    return [rows(tensor, *bounds) for bounds in pairwise(accumulate(sizes, initial=0))]


def stacked(parts: Sequence[Tensor], origin: str | None = None) -> Tensor:
    """Joins tensors one above the other, in float32 if their types differ."""
    if len({part.dtype for part in parts}) > 1:
        parts = [cast(part, F32) for part in parts]
    bounds = list(pairwise(accumulate((part.shape[0] for part in parts), initial=0)))

    def read(start: int, stop: int) -> Array:
        touched = [
            (part, *span) for part, span in zip(parts, bounds, strict=True) if start < span[1] and span[0] < stop
        ]
        return np.concatenate([part.read(max(start, low) - low, min(stop, high) - low) for part, low, high in touched])

    origin = origin or " or ".join(dict.fromkeys(part.origin for part in parts))
    return Tensor((bounds[-1][1], *parts[0].shape[1:]), parts[0].dtype, read, origin)


def side_by_side(parts: Sequence[Tensor], origin: str) -> Tensor:
    """Joins matrices of one height and type along their rows."""

    def read(start: int, stop: int) -> Array:
        return np.concatenate([part.read(start, stop) for part in parts], axis=1)

    return Tensor((parts[0].shape[0], sum(part.shape[1] for part in parts)), parts[0].dtype, read, origin)


def unfused(spec: "Spec", tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Returns a family's tensors under Llama's names, with q, k, v, gate and up apart."""
    shapes = spec.unfused().shapes()
    apart: dict[str, Tensor] = {}
    for name, tensor in tensors.items():
        parts = _parts(spec, name)
        pieces = cut(tensor, [shapes[part][0] for part in parts]) if len(parts) > 1 else [tensor]
        apart.update(zip(parts, pieces, strict=True))
    return apart


def fused(spec: "Spec", apart: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Returns those of the family's tensors whose parts are all there, joined again."""
    parts = {name: _parts(spec, name) for name in spec.shapes()}
    return {name: stacked([apart[part] for part in each]) for name, each in parts.items() if apart.keys() >= set(each)}


def _parts(spec: "Spec", name: str) -> list[str]:
    module = name.split(".")[-2]
    return [name.replace(module, part) for part in spec.family.fused.get(module, (module,))]

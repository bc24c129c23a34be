"""Hessians: sums of outer products over a text's tokens, and their form on disk.

For a matrix's inputs x, the sum of x xᵀ is the Hessian of its outputs' squared error, as in GPTQ. For the gradients g
at its outputs, the sum of g gᵀ says how much each error in the outputs moves the model's predictions.
"""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import combinations_with_replacement, product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from weightsmith.base.errors import UserError
from weightsmith.model.safetensors_file import write_safetensors
from weightsmith.model.tensors import F16, F32, Array, Tensor, array_tensor, raw
from weightsmith.running.tiles import for_each, tiles

# Small tiles waste less on a symmetric matrix's diagonal, and large ones multiply faster.
SMALLEST_TILE, LARGEST_TILE, TILE_ON_GPU = 192, 512, 4096
# So many of the texts' values are held a second time, as factors.
VALUES_AT_ONCE = 1 << 22


def tile_size(matrix: Any) -> int:
    """Returns the side of the squares in which a Hessian is worked on."""
    if matrix.device.type != "cpu":
        return TILE_ON_GPU
    return min(max(len(matrix) // 256 * 64, SMALLEST_TILE), LARGEST_TILE)


def outer_sum(
    vectors: Sequence[Any], weights: Sequence[Any], pool: Executor | None, factor_type: Any = torch.float32
) -> Any:
    """Returns the diagonal of the weighted sum of x xᵀ, and what lies above it.

    Takes for each text [tokens, width] and [tokens].
    """
    return outer_sums(vectors, weights, pool, (), factor_type)[0]


def outer_sums(
    vectors: Sequence[Any], weights: Sequence[Any], pool: Executor | None, others: Sequence[Any], factor_type: Any
) -> tuple[Any, Any]:
    """Returns `outer_sum`, and the whole weighted sum of x yᵀ. That has no columns without any `others` for y."""
    width, other_width = vectors[0].shape[1], others[0].shape[1] if others else 0
    own, cross = vectors[0].new_zeros(width, width), vectors[0].new_zeros(width, other_width)
    bands, other_bands = tiles(width, tile_size(own)), tiles(other_width, tile_size(own))

    def add(sums: Any, rows: slice, columns: slice, left: Any, right: Any) -> None:
        sums[rows, columns] += left.T @ right

    values_of_a_text = max(*map(len, vectors), 1) * max(width, other_width)
    for texts in tiles(len(vectors), max(VALUES_AT_ONCE // values_of_a_text, 1)):
        roots = [each.sqrt()[:, None] for each in weights[texts]]
        lefts = list(zip(bands, _scaled_bands(vectors[texts], roots, bands, factor_type, pool), strict=True))
        rights = zip(other_bands, _scaled_bands(others[texts], roots, other_bands, factor_type, pool), strict=True)
        squares = [(own, pair) for pair in combinations_with_replacement(lefts, 2)]
        squares += [(cross, pair) for pair in product(lefts, rights)]
        additions = [partial(add, sums, rows, columns, x, y) for sums, ((rows, x), (columns, y)) in squares]
        for_each(lambda addition: addition(), additions, pool)
        # Before the next texts' factors are made.
        del lefts, rights, squares, additions
    return own, cross


def mirror(sums: Any, pool: Executor | None) -> None:
    """Fills in the rest of a symmetric `outer_sum`."""

    def mirror_band(band: slice) -> None:
        sums[band.stop :, band] = sums[band, band.stop :].T

    for_each(mirror_band, tiles(len(sums), tile_size(sums)), pool)


def _scaled_bands(
    texts: Sequence[Any], scales: list[Any], bands: list[slice], factor_type: Any, pool: Executor | None
) -> list[Any]:
    """Returns each band of columns with the tokens of all texts, so that no square scales and converts it again."""
    lengths = list(map(len, texts))

    def joined(band: slice) -> Any:
        whole = texts[0].new_empty(sum(lengths), band.stop - band.start, dtype=factor_type)
        for text, scale, own in zip(texts, scales, whole.split(lengths), strict=True):
            own.copy_(text[:, band] * scale)
        return whole

    return list((pool.map if pool else map)(joined, bands))


def on_device_of(tensor: Any, values: Array) -> Any:
    """Returns an array as a tensor on the device of another."""
    return torch.from_numpy(values).to(tensor.device)


def require_finite(values: Any) -> None:
    """Refuses a model whose activations or gradients have overflowed."""
    if not values.isfinite().all():
        raise UserError("The source itself gives non-finite activations in float32. Use another checkpoint.")


def save_hessians(path: Path, hessians: Mapping[str, Callable[[], Array]]) -> None:
    """Writes the roots of each one's diagonal, and a triangle of float16 correlations: about a byte for each entry.

    Takes a function for each, so that only one is in memory at a time. What lies below a diagonal is not used.
    """
    tensors = {}
    for name, load in hessians.items():
        sizes = np.sqrt(np.diagonal(load()))
        count = len(sizes) * (len(sizes) - 1) // 2
        tensors[f"{name}:sizes"] = array_tensor(sizes, name)
        tensors[f"{name}:correlations"] = Tensor((count,), F16, partial(_correlations, load, sizes), name)
    write_safetensors(path, tensors, lambda tensor: [raw(tensor.whole())])


def _correlations(load: Callable[[], Array], sizes: Array, start: int, stop: int) -> Array:
    inverse = 1 / np.where(sizes > 0, sizes, 1)
    triangle: Array = (load() * inverse * inverse[:, None])[_above_diagonal(len(sizes))]
    return triangle[start:stop].astype(F16)


def read_hessian(stored: Mapping[str, Tensor], name: str) -> Array | None:
    """Returns a Hessian from the tensors of a file that `save_hessians` wrote, or None if it has none of that name."""
    if f"{name}:sizes" not in stored:
        return None
    sizes = stored[f"{name}:sizes"].whole()
    hessian, above = np.eye(len(sizes), dtype=F32), _above_diagonal(len(sizes))
    hessian[above] = hessian.T[above] = stored[f"{name}:correlations"].whole().astype(F32)
    hessian *= sizes
    hessian *= sizes[:, None]
    return hessian


def _above_diagonal(size: int) -> Array:
    return ~np.tri(size, dtype=bool)

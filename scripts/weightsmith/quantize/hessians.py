"""Hessians: sums of outer products over a text's tokens, and their form on disk.

For a matrix's inputs x, the sum of x xᵀ is the Hessian of its outputs' squared error, as in GPTQ. For the gradients g
at its outputs, the sum of g gᵀ says how much each error in the outputs moves the model's predictions.
"""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from weightsmith.base.errors import UserError
from weightsmith.model.safetensors_file import write_safetensors
from weightsmith.model.tensors import F16, F32, Array, Tensor, array_tensor, raw

TILE_ROWS, TILE_ROWS_ON_GPU = 192, 4096


def outer_sum(vectors: Sequence[Any], weights: Sequence[Any], pool: Executor, others: Sequence[Any] = ()) -> Any:
    """Returns the weighted sum of x yᵀ. Takes for each text [tokens, width] and [tokens]. Without `others`, y is x."""
    width = vectors[0].shape[1]
    sums = vectors[0].new_empty(width, (others or vectors)[0].shape[1])
    step = TILE_ROWS if sums.device.type == "cpu" else TILE_ROWS_ON_GPU

    def fill_tile(start: int) -> None:
        # A symmetric sum needs only its upper triangle.
        tile, first = slice(start, start + step), 0 if others else start
        own = torch.zeros_like(sums[tile, first:])
        for left, weight, right in zip(vectors, weights, others or vectors, strict=True):
            own.addmm_((left[:, tile] * weight[:, None]).T, right[:, first:])
        sums[tile, first:] = own
        if not others:
            sums[tile.stop :, tile] = own[:, step:].T

    list(pool.map(fill_tile, range(0, width, step)))
    return sums


def damping_of(hessian: Any, shares: tuple[float, float]) -> tuple[Any, float]:
    """Returns what to add to the diagonal, for shares of each entry and of their mean, and that mean."""
    mean = float(hessian.diagonal().mean()) or 1.0
    return shares[0] * hessian.diagonal() + shares[1] * mean, mean


def on_device_of(tensor: Any, values: Array) -> Any:
    """Returns an array as a tensor on the device of another."""
    return torch.from_numpy(values).to(tensor.device)


def require_finite(values: Any) -> None:
    """Refuses a model whose activations or gradients have overflowed."""
    if not values.isfinite().all():
        raise UserError("The source itself gives non-finite activations in float32. Use another checkpoint.")


def save_hessians(path: Path, hessians: Mapping[str, Callable[[], Array]]) -> None:
    """Writes the roots of each one's diagonal, and a triangle of float16 correlations: about a byte for each entry.

    Takes a function for each, so that only one is in memory at a time.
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

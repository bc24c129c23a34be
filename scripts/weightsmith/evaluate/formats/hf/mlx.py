"""A source in MLX's layout, as PyTorch reads and dequantises it, in the layout of the canonical checkpoint."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import torch

from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.formats.hf.libraries import Loaders
from weightsmith.model.notes import Notes
from weightsmith.model.tensors import F32, Array, Tensor
from weightsmith.sources.mlx.layout import without_mlx_layout

# What is left of a quantised matrix beside its decoded weight.
SCALES = (".scales", ".biases")
# The checkpoint is compared in the order of its names, which goes round a layer's three stacks of experts.
STACKS_IN_A_LAYER = 3


def out_of_mlx_layout(loaders: Loaders, config: Json) -> Loaders | None:
    """None where the source is not in that layout."""
    tensors = {name: _tensor(name, load) for name, load in loaders.items() if not name.endswith(SCALES)}
    rearranged = without_mlx_layout(tensors, config, notes := Notes())
    return {name: partial(_whole, tensor) for name, tensor in rearranged.items()} if notes.entries else None


def _tensor(name: str, load: Callable[[], Any]) -> Tensor:
    shape = tuple(load().shape)
    return Tensor(shape or (1,), F32, lambda start, stop: _values(load)[start:stop], name, is_scalar=not shape)


@lru_cache(maxsize=STACKS_IN_A_LAYER)
def _values(load: Callable[[], Any]) -> Array:
    values: Array = torch.atleast_1d(load().float()).numpy()
    return values


def _whole(tensor: Tensor) -> Any:
    return torch.from_numpy(tensor.whole()).reshape(() if tensor.is_scalar else tensor.shape)

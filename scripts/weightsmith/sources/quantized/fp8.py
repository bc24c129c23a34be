"""FP8 weights times their scales, in float32."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from weightsmith.base.errors import UserError
from weightsmith.model.fields import Fields
from weightsmith.model.tensors import F32, Array, Tensor, cast
from weightsmith.sources.quantized.codes import as_factors

# Both multiply, whatever their names say.
WEIGHT_SCALES = ("_scale_inv", "_scale")
USUAL_BLOCK = 128


def fp8_names(tensors: Mapping[str, Tensor]) -> list[str]:
    """Returns the names of the weights that have any 8-bit float type."""
    return [name for name, t in tensors.items() if name.endswith(".weight") and t.dtype.name.startswith("float8")]


def dequantized(given: Mapping[str, Tensor], settings: Fields) -> dict[str, Tensor]:
    """Returns the tensors with each FP8 weight times its scales, which are left out."""
    tensors = dict(given)
    scaled = bool(settings.values) or any(name.endswith(WEIGHT_SCALES) for name in tensors)
    for name in fp8_names(given):
        scale = next((tensors.pop(name + suffix) for suffix in WEIGHT_SCALES if name + suffix in tensors), None)
        if scale is None and scaled:
            raise UserError(f"{tensors[name].origin} is FP8, but its scale is missing. Download the model again.")
        tensors[name] = _scaled(tensors[name], scale, settings) if scale else cast(tensors[name], F32)
    return tensors


def block_shape(shape: tuple[int, ...], grid: tuple[int, ...], settings: Fields) -> list[int] | None:
    """Returns how many rows and columns share a scale, or None if no block gives this grid of scales."""
    stated = settings.reals("weight_block_size", 2) if settings.has("weight_block_size") else [USUAL_BLOCK] * 2
    blocks = []
    for size, count, block in zip(shape, grid, stated, strict=True):
        candidates = (max(1, int(block)), size, 1, *([size // count] if size % count == 0 else []))
        blocks += [candidate for candidate in candidates if math.ceil(size / candidate) == count][:1]
    return blocks if len(blocks) == 2 else None


def _scaled(weight: Tensor, scale: Tensor, settings: Fields) -> Tensor:
    scale = as_factors(scale) if scale.dtype == np.uint8 else scale
    grid = (scale.shape[0], math.prod(scale.shape[1:]))
    valid = len(weight.shape) == 2 and weight.size and scale.size and scale.dtype.kind not in "iub"
    if not (blocks := block_shape(weight.shape, grid, settings) if valid else None):
        raise UserError(f"{scale.origin} does not fit its weight {list(weight.shape)}. Download the model again.")
    rows, columns = blocks

    def read(start: int, stop: int) -> Array:
        scales = scale.read(start // rows, (stop - 1) // rows + 1).astype(F32).reshape(-1, grid[1])
        spread = scales[np.arange(start, stop) // rows - start // rows][:, np.arange(weight.shape[1]) // columns]
        values: Array = weight.read(start, stop).astype(F32) * spread
        return values

    return replace(weight, dtype=F32, read=read)

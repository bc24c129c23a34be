"""Adds one module's low-rank product to its weight, a block of rows at a time. DoRA then sets each output's length."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache

import numpy as np

from weightsmith.base.errors import UserError
from weightsmith.model.names import EMBEDDING
from weightsmith.model.tensors import F32, Array, Tensor
from weightsmith.sources.layout import ADAPTER_CONFIG
from weightsmith.sources.lora.settings import LoraSettings

FACTOR = re.compile(r"(.+)\.lora_(?:embedding_)?(A|B|magnitude_vector)(?:\.weight)?")
OTHER_BASE = "Name the base that it was trained on with `--base`, or in options.normalize.base."
Rows = Callable[[int, int], Array]


@dataclass(frozen=True)
class Factors:
    down: Tensor
    up: Tensor
    magnitudes: Tensor | None
    """DoRA's."""


def factors_by_module(named: Mapping[str, Tensor], settings: LoraSettings) -> dict[str, Factors]:
    """Groups an adapter's tensors by the module that they adapt, and refuses a module that lacks one."""
    modules: dict[str, dict[str, Tensor]] = {}
    for name, tensor in named.items():
        if match := FACTOR.fullmatch(name):
            modules.setdefault(match[1], {})[match[2]] = tensor
    return {module: _complete(parts, settings) for module, parts in modules.items()}


def _complete(parts: Mapping[str, Tensor], settings: LoraSettings) -> Factors:
    origin, magnitudes = next(iter(parts.values())).origin, parts.get("magnitude_vector")
    if "A" not in parts or "B" not in parts:
        raise UserError(f"{origin} lacks its other factor. Save the adapter again.")
    if settings.uses_dora and not magnitudes:
        raise UserError(f"{origin} lacks its lora_magnitude_vector, which DoRA needs. Save the adapter again.")
    if magnitudes and not settings.uses_dora:
        raise UserError(f"{magnitudes.origin} is DoRA's, but {ADAPTER_CONFIG} does not say so. Set `use_dora` to true.")
    return Factors(parts["A"], parts["B"], magnitudes)


def with_product(weight: Tensor, factors: Factors, module: str, settings: LoraSettings) -> Tensor:
    """Returns the weight plus its scaled low-rank product, as a lazy float32 tensor."""
    # An embedding's rows are its inputs.
    embeds = f"{module}.weight" == EMBEDDING
    rank, scale = settings.rank(module), settings.scale(module)
    outputs, inputs = (weight.shape[-1], weight.shape[0]) if embeds else (weight.shape[0], weight.shape[-1])
    for factor, shape in (
        (factors.down, (rank, inputs)),
        (factors.up, (outputs, rank)),
        (factors.magnitudes, (outputs,)),
    ):
        if factor and (factor.shape != shape or len(weight.shape) != 2):
            raise UserError(
                f"{factor.origin} has the shape {list(factor.shape)}, but the base and the rank {rank} make it "
                f"{list(shape)}. {OTHER_BASE}"
            )

    def sums(start: int, stop: int) -> Array:
        down, up = loaded(factors.down), loaded(factors.up)
        left, right = (down.T, up.T) if embeds else (up, down)
        total: Array = weight.read(start, stop).astype(F32) + scale * (left[start:stop] @ right)
        return total

    rows: Rows = sums
    if factors.magnitudes and embeds:
        rows = _with_column_lengths(sums, factors.magnitudes, weight)
    elif factors.magnitudes:
        rows = _with_row_lengths(sums, factors.magnitudes)

    def read(start: int, stop: int) -> Array:
        with np.errstate(over="ignore"):
            return rows(start, stop).astype(F32)

    return replace(weight, dtype=F32, read=read, origin=f"{weight.origin} with its adapter")


def _with_row_lengths(sums: Rows, magnitudes: Tensor) -> Rows:
    def rows(start: int, stop: int) -> Array:
        block = sums(start, stop)
        scaled: Array = block * _ratios(loaded(magnitudes)[start:stop], np.linalg.norm(block, axis=1))[:, None]
        return scaled

    return rows


def _with_column_lengths(sums: Rows, magnitudes: Tensor, weight: Tensor) -> Rows:
    @cache
    def ratios() -> Array:
        """Takes a pass over the whole matrix."""
        squares = sum(np.square(sums(*span)).sum(axis=0) for span in weight.spans())
        return _ratios(loaded(magnitudes), np.sqrt(squares))

    return lambda start, stop: sums(start, stop) * ratios()


def _ratios(wanted: Array, lengths: Array) -> Array:
    """A row of zeros has no direction, and stays as it is."""
    ratios: Array = wanted / np.where(lengths > 0, lengths, 1)
    return ratios


@lru_cache(maxsize=6)
def loaded(part: Tensor) -> Array:
    """Reads one of an adapter's tensors in float64, so that the order in which a processor sums does not show."""
    values = part.whole().astype(np.float64)
    if not np.isfinite(values).all():
        raise UserError(f"{part.origin} holds NaN or infinity. Its training diverged: use an earlier checkpoint.")
    return values

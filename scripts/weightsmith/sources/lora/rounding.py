"""Decides whether merged weights go back to their base's type, in which a small change is rounded away."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from weightsmith.model.tensors import F32, Array, DType, Tensor

# bfloat16 comes to this where an adapter's changes are about a sixtieth of the weights.
MOST_SHARE_LOST = 0.1
SAMPLED_BLOCKS = 3


@dataclass(frozen=True)
class Merge:
    """A base with an adapter's changes, before any rounding."""

    before: Mapping[str, Tensor]
    """All weights, each in the type that it would be stored in."""
    changed: Mapping[str, Tensor]
    """Those that the adapter changes, in float32."""

    def share_lost(self) -> float:
        """The error that rounding would add to a weight, over the adapter's change to it: the mean for all weights."""
        shares = [_share_lost(self.before[name], exact) for name, exact in self.changed.items()]
        return fmean([share for share in shares if share is not None] or [0])

    def exact(self) -> dict[str, Tensor]:
        return {**self.before, **self.changed}

    def rounded(self) -> dict[str, Tensor]:
        return {**self.before, **{name: _rounded(t, self.before[name].dtype) for name, t in self.changed.items()}}


def _rounded(tensor: Tensor, dtype: DType) -> Tensor:
    def read(start: int, stop: int) -> Array:
        # The checkpoint's writer refuses the infinity, by the tensor's name.
        with np.errstate(over="ignore"):
            return tensor.read(start, stop).astype(dtype)

    return replace(tensor, dtype=dtype, read=read)


def _share_lost(base: Tensor, exact: Tensor) -> float | None:
    """From a few blocks that have changed, spread over the tensor. None where nothing has."""
    if base.dtype == F32:
        return None
    spans = list(exact.spans())
    stride = -(-len(spans) // SAMPLED_BLOCKS)
    changes, errors = [], []
    for span in (span for first in range(stride) for span in spans[first::stride]):
        values = exact.read(*span)
        with np.errstate(over="ignore", invalid="ignore"):
            change = np.square(values - base.read(*span).astype(F32), dtype=np.float64).sum()
            error = np.square(values - values.astype(base.dtype).astype(F32), dtype=np.float64).sum()
        if change > 0:
            changes.append(change)
            errors.append(error)
        if len(changes) == SAMPLED_BLOCKS:
            break
    # An overflow loses all.
    return float(np.fmin(np.sqrt(sum(errors) / sum(changes)), 1)) if changes else None

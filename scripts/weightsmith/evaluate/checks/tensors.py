"""Holds every tensor of an artifact against the canonical one."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from weightsmith.evaluate.metrics.layers import LayerErrors, row_blocks
from weightsmith.model.tensors import F32, Array, DType, Tensor
from weightsmith.records.verdict import CheckFailed, Verdict
from weightsmith.step import Progress

CHECK = "tensors"
# The finest scale that float16 has.
SMALLEST_SCALE = 2**-24
# What the largest code gains from a scale that was rounded to bfloat16.
SCALE_SLACK = 8 * 2**-9


@dataclass(frozen=True)
class Rounding:
    name: str
    allows: Callable[[Array, Array], Array]
    """Takes rows of the source and of the artifact. Written so that NaN is never allowed."""


@dataclass(frozen=True)
class Stored:
    label: str
    """The artifact's own name for it."""
    tensor: Tensor
    rounding: Rounding


def nearest(dtype: DType) -> Rounding:
    return Rounding(dtype.name, lambda wanted, given: wanted.astype(dtype).astype(F32) == given)


def within_steps(name: str, group: int, steps: int, slack: float, *, on_average: bool = False) -> Rounding:
    """Half a step and `slack`, where a group's largest weight is `steps` from zero.

    A search for scales may clip a group's extremes to gain on the rest, so it is held `on_average`.
    """

    def allows(wanted: Array, given: Array) -> Array:
        padding = [(0, 0), (0, -wanted.shape[1] % group)]
        errors, sizes = (np.abs(np.pad(x, padding)).reshape(len(x), -1, group) for x in (given - wanted, wanted))
        error = np.sqrt(np.mean(errors * errors, axis=2)) if on_average else errors.max(axis=2)
        within: Array = error <= sizes.max(axis=2) / steps * (0.5 + slack) + steps * SMALLEST_SCALE
        return within

    return Rounding(name, allows)


def searched_4_bits(group: int) -> Rounding:
    return within_steps("4 bits", group, 7, SCALE_SLACK, on_average=True)


def check_tensors(
    canonical: Mapping[str, Tensor], stored: Mapping[str, Stored], verdict: Verdict, threads: int = 1
) -> bool:
    """Takes both by the canonical names. Returns whether the artifact holds exactly the canonical values."""
    if extra := [entry.label for name, entry in stored.items() if name not in canonical]:
        raise CheckFailed(CHECK, f"{extra[0]} is in the artifact, and the source has no such tensor.")

    def check(name: str) -> tuple[bool, LayerErrors]:
        if name not in stored:
            raise CheckFailed(CHECK, f"{name} is missing from the artifact.")
        own = LayerErrors()
        return check_tensor(name, canonical[name], stored[name], own), own

    exact, errors = 0, LayerErrors()
    progress = Progress("checking the tensors", len(canonical))
    with ThreadPoolExecutor(threads) as pool:
        # In order, so that neither the first fault nor the sums depend on the threads.
        for is_exact, own in pool.map(check, canonical):
            exact += is_exact
            errors.merge(own)
            progress.advance()
    verdict.layer_errors = errors.figures()
    verdict.passed(CHECK, f"{exact} of {len(canonical)} tensors are exact, and any others within their rounding.")
    return exact == len(canonical)


def check_tensor(name: str, canonical: Tensor, stored: Stored, errors: LayerErrors | None = None) -> bool:
    if stored.tensor.shape != canonical.shape:
        raise CheckFailed(CHECK, f"{stored.label} has the shape {stored.tensor.shape}, and {name} {canonical.shape}.")
    exact = True
    for start, wanted, given in row_blocks(canonical, stored.tensor):
        if errors:
            with np.errstate(invalid="ignore", over="ignore"):
                errors.add(name, wanted, given)
        if np.array_equal(wanted, given):
            continue
        exact = False
        with np.errstate(invalid="ignore", over="ignore"):
            rows = np.flatnonzero(~stored.rounding.allows(wanted, given).all(axis=1))
        if rows.size:
            row = rows[0]
            column = np.abs(wanted[row] - given[row]).argmax()
            raise CheckFailed(
                CHECK,
                f"{stored.label} differs from {name} by more than the rounding of {stored.rounding.name}: row "
                f"{start + row}, column {column} is {given[row, column]:.6g}, and the source has "
                f"{wanted[row, column]:.6g}.",
            )
    return exact

"""Holds every tensor of an artifact against the canonical one."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from weightsmith.base.step import Progress
from weightsmith.evaluate.checks.kept import Fate, fate_of, report_fates
from weightsmith.evaluate.metrics.layers import LayerErrors, block_sums, row_blocks, row_rms
from weightsmith.model.grid import Grid
from weightsmith.model.tensors import F32, Array, DType, Tensor, magnitude_bits
from weightsmith.records.verdict import CheckFailed, Verdict

CHECK = "tensors"
MOST_NAMED = 5
# The finest scale that float16 has.
SMALLEST_SCALE = 2**-24
# What the largest code gains from a scale that was rounded to bfloat16.
SCALE_SLACK = 8 * 2**-9
# Of a row's largest weight. A source's codes may have been saved in bfloat16, whose rounding is coarser than 8 bits'.
KEPT_ERROR = 2**-7


@dataclass(frozen=True)
class Rounding:
    name: str
    allows: Callable[[Array, Array], Array]
    """Takes rows of the source and of the artifact. Written so that NaN is never allowed."""
    tensor_error: float = math.inf
    """The most that a whole tensor's RMS error may be, over its RMS."""
    gain_error: float = math.inf
    """How far from 1 a whole tensor's gain may be: the factor that fits the source's weights best to the artifact's.

    Rounding errors cancel in it, so it shows shrunken or lost weights even where the errors are as large as they.
    """
    underflow: float = 0.0
    """An RMS error that is allowed however small the weights are."""


@dataclass(frozen=True)
class Stored:
    label: str
    """The artifact's own name for it."""
    tensor: Tensor
    rounding: Rounding
    grid: Grid | None = None
    """The values that its type can hold, if that is a quantised one."""


def nearest(dtype: DType) -> Rounding:
    """Returns the rounding that allows only the nearest value of a float type."""

    def allows(wanted: Array, given: Array) -> Array:
        # Most values need no rounding, and numpy rounds to 16 bits slowly.
        is_nearest: Array = wanted == given
        others = ~is_nearest
        is_nearest[others] = wanted[others].astype(dtype).astype(F32) == given[others]
        return is_nearest

    return Rounding(dtype.name, allows)


def within_steps(name: str, group: int, steps: int, slack: float, *, on_average: bool = False) -> Rounding:
    """Returns a bound of half a step and `slack`, where a group's largest weight is `steps` from zero.

    A search for scales may clip a group's extremes to gain on the rest, so it is held `on_average`.
    """

    def allows(wanted: Array, given: Array) -> Array:
        if missing := -wanted.shape[1] % group:
            wanted, given = (np.pad(rows, [(0, 0), (0, missing)]) for rows in (wanted, given))
        errors, sizes = (given - wanted).reshape(-1, group), _largest(wanted.reshape(-1, group))
        error = row_rms(errors) if on_average else _largest(errors)
        within: Array = error <= sizes / steps * (0.5 + slack) + steps * SMALLEST_SCALE
        return within.reshape(len(wanted), -1)

    return Rounding(name, allows)


def _largest(groups: Array) -> Array:
    """Returns each row's largest magnitude as a column, or NaN if it has one."""
    # For rows this short, `max` takes three times as long.
    largest: Array = np.maximum.reduceat(magnitude_bits(groups).ravel(), np.arange(0, groups.size, groups.shape[1]))
    return largest.view(groups.dtype)[:, None]


def searched_4_bits(group: int) -> Rounding:
    """Returns the bound for 4-bit groups whose scales were searched for."""
    return within_steps("4 bits", group, 7, SCALE_SLACK, on_average=True)


def check_tensors(
    canonical: Mapping[str, Tensor], stored: Mapping[str, Stored], verdict: Verdict, threads: int = 1
) -> bool:
    """Holds every tensor against the source's, and names all that differ. Returns whether all are exact.

    Both mappings have the same names.
    """
    extra = [entry.label for name, entry in stored.items() if name not in canonical]
    faults = [f"{label} is in the artifact, and the source has no such tensor." for label in extra]
    faults += [f"{name} is missing from the artifact." for name in canonical if name not in stored]

    fates: dict[str, Fate] = {}

    def check(name: str) -> tuple[bool, LayerErrors] | CheckFailed:
        own, source, entry = LayerErrors(), canonical[name], stored[name]
        if entry.grid and entry.tensor.shape == source.shape:
            fates[name] = fate_of(source, entry.tensor, entry.grid)
        if fates.get(name) == Fate.KEPT:
            entry = replace(entry, rounding=_or_as_saved(entry.rounding))
        try:
            return check_tensor(name, source, entry, own), own
        except CheckFailed as failure:
            return failure

    shared = [name for name in canonical if name in stored]
    exact, errors, progress = 0, LayerErrors(), Progress("checking the tensors", len(shared))
    with ThreadPoolExecutor(threads) as pool:
        # In order, so that neither the faults nor the sums depend on the threads.
        for outcome in pool.map(check, shared):
            if isinstance(outcome, CheckFailed):
                faults.append(outcome.detail)
            else:
                exact += outcome[0]
                errors.merge(outcome[1])
            progress.advance()
    require_none(CHECK, faults)
    verdict.layer_errors = errors.figures()
    verdict.passed(CHECK, f"{exact} of {len(canonical)} tensors are exact, and any others within their rounding.")
    report_fates({name: fates[name] for name in shared if name in fates}, canonical, verdict)
    return exact == len(canonical)


def _or_as_saved(rounding: Rounding) -> Rounding:
    """Widens a bound for kept codes, which undo the rounding of the type that the source was saved in."""

    def allows(wanted: Array, given: Array) -> Array:
        is_near = np.abs(given - wanted).max(axis=1) <= np.abs(wanted).max(axis=1) * KEPT_ERROR
        within: Array = rounding.allows(wanted, given).all(axis=1) | is_near
        return within[:, None]

    return replace(rounding, allows=allows)


def require_none(check: str, faults: list[str]) -> None:
    """Fails the check if there are any faults, with the first few sentences and a count of the rest."""
    if faults:
        rest = [f"And {len(faults) - MOST_NAMED} more."] if len(faults) > MOST_NAMED else []
        raise CheckFailed(check, " ".join([*faults[:MOST_NAMED], *rest]))


def check_tensor(name: str, canonical: Tensor, stored: Stored, errors: LayerErrors | None = None) -> bool:
    """Fails unless the stored tensor is within its rounding of the source's. Returns whether it is exact."""
    source = "the source" if name == stored.label else name
    if stored.tensor.shape != canonical.shape:
        raise CheckFailed(CHECK, f"{stored.label} has the shape {stored.tensor.shape}, and {source} {canonical.shape}.")
    exact, sums = True, np.zeros(3)
    for start, wanted, given in row_blocks(canonical, stored.tensor):
        sums += block_sums(wanted, given)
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
                f"{stored.label} differs from {source} by more than the rounding of {stored.rounding.name}: "
                f"{_row_in_words(stored, start + row)}, column {column} is {given[row, column]:.6g}, and the source "
                f"has {wanted[row, column]:.6g}.",
            )
    if errors:
        errors.add(name, canonical, sums)
    if not exact and sums[0] and stored.rounding.gain_error < math.inf:
        size, error = np.sqrt(sums[:2] / canonical.size)
        _check_as_a_whole(source, stored, size, error, gain=sums[2] / sums[0])
    return exact


def _row_in_words(stored: Stored, row: int) -> str:
    if len(stored.tensor.shape) != 3:
        return f"row {row}"
    matrix, row = divmod(row, stored.tensor.shape[1])
    return f"{'expert' if 'exp' in stored.label else 'matrix'} {matrix}, row {row}"


def _check_as_a_whole(name: str, stored: Stored, size: float, error: float, gain: float) -> None:
    """Single rows may stray much further than all of them together."""
    rounding = stored.rounding
    slack, opening = rounding.underflow / size, f"{stored.label} differs from {name} by more than the rounding of"
    if not abs(gain - 1) <= rounding.gain_error + slack:
        raise CheckFailed(CHECK, f"{opening} {rounding.name}: as a whole it is {gain:.2g} times the source's.")
    if not error / size <= rounding.tensor_error + slack:
        raise CheckFailed(
            CHECK,
            f"{opening} {rounding.name}: its RMS error is {error / size:.2g} of its RMS, and the limit is "
            f"{rounding.tensor_error:.2g}.",
        )

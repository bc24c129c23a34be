"""Finds the evenly spaced values that each group of a once quantised matrix lies on, from the weights alone.

A weight may be off its value by the rounding of the float type that it was saved in, and by no more. Each row's result
depends on that row alone, and is the same on every processor.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from weightsmith.model.tensors import BF16, F16, F32, Array, widened

EXPONENT_BITS = 0x7F800000
# How far each type's rounding moves a weight between 1 and 2. Float32's has room for the arithmetic here.
ROUNDING = {F32: 2.0**-21, F16: 2.0**-11, BF16: 2.0**-8}
# The bits of a float32 that are clear in a value of a narrower type.
CLEAR_BITS = {F16: 0x1FFF, BF16: 0xFFFF}
FLOAT16_UNDERFLOW = 2.0**-25
# A line that is fitted to rounded values is a little off itself.
FITTING_SLACK = 1.25
HIGH_CODE = 15
# In steps. With more, any weights would fit.
MOST_DOUBT = 0.2
# For these, trying all counts at once is faster than a round for each.
FEW_GROUPS = 64


@dataclass(frozen=True)
class Groups:
    weights: Array
    """One group a column, so that every pass runs along whole rows."""
    rounding: Array
    """For each group, how far saving it has moved a weight between 1 and 2 at most."""
    underflow: Array
    """For each group, how far that may have moved even the smallest weight."""

    def only(self, chosen: Array) -> "Groups":
        """Returns the groups with these numbers."""
        return Groups(self.weights.take(chosen, axis=1), self.rounding[chosen], self.underflow[chosen])

    def noise(self, values: Array) -> Array:
        """Returns how far saving may have moved float32 values, which have each group's on their last axis."""
        powers_of_two = (values.view(np.uint32) & EXPONENT_BITS).view(F32)
        moved: Array = np.maximum(powers_of_two * self.rounding, self.underflow)
        return moved


@dataclass(frozen=True)
class Lattice:
    """A weight is `origin + step * place`, with its group's origin and step. Equal weights may have a step of 0."""

    places: Array
    """Whole numbers, one group a column."""
    steps: Array
    origins: Array


Fit = Callable[[Groups, Array], tuple[Lattice, Array]]
"""Takes groups and how many steps each is guessed to reach. Returns their lattice, and which of them lie on it."""


def find_lattice(groups: Groups, most_steps: int, *, only_through_zero: bool) -> Lattice | None:
    """Returns each group's coarsest lattice of at most so many steps, or None if any group has none.

    The origin is 0 wherever that fits, as it does for scales with or without zero points.
    """
    found = Lattice(np.zeros(groups.weights.shape, np.int16), *np.zeros((2, groups.weights.shape[1])))
    left = np.flatnonzero(groups.weights.any(axis=0))
    ways = [(_counts_from_zero, _fit_through_zero), (_counts_from_lowest, _fit_anywhere)]
    with np.errstate(all="ignore"):
        for likely, fit in ways[:1] if only_through_zero else ways:
            if left.size:
                own = groups.only(left)
                left = left[~_try_counts(own, likely(own, np.arange(1, most_steps + 1, dtype=F32)), fit, found, left)]
    return None if left.size else found


def as_groups(rows: Array, group: int) -> Groups:
    """Cuts rows into groups. Its values tell which type a row was rounded to, for it may have been widened since."""
    wide = np.ascontiguousarray(widened(rows))
    used_bits = np.bitwise_or.reduce(wide.view(np.uint32), axis=1)
    rounding = np.full(len(rows), ROUNDING[F32], F32)
    for dtype, clear_bits in CLEAR_BITS.items():
        rounding[used_bits & clear_bits == 0] = ROUNDING[dtype]
    in_smallest_steps = wide * F32.type(1 / (2 * FLOAT16_UNDERFLOW))
    may_be_float16 = (rounding > ROUNDING[F32]) & (in_smallest_steps == np.rint(in_smallest_steps)).all(axis=1)
    per_row = (rounding, np.where(may_be_float16, FLOAT16_UNDERFLOW, 0).astype(F32))
    weights = np.ascontiguousarray(wide.reshape(-1, group).T)
    return Groups(weights, *(np.repeat(each, rows.shape[1] // group) for each in per_row))


def _try_counts(groups: Groups, is_likely: Array, fit: Fit, found: Lattice, numbers: Array) -> Array:
    """Tries each group's likely counts of steps from the fewest up, and returns which groups fit one.

    Their lattices go into `found`, under their `numbers`.
    """
    has_fit = np.zeros(len(numbers), bool)
    trying = np.flatnonzero(is_likely.any(axis=1))
    while trying.size:
        if trying.size <= FEW_GROUPS:
            owners, counts = np.nonzero(is_likely[trying])
            tried = trying[owners]
        else:
            tried, counts = trying, is_likely[trying].argmax(axis=1)
        lattice, fits = fit(groups.only(tried), (counts + 1).astype(F32))
        settled, firsts = np.unique(tried[fits], return_index=True)
        for part, values in vars(lattice).items():
            getattr(found, part)[..., numbers[settled]] = values.take(np.flatnonzero(fits)[firsts], axis=-1)
        has_fit[settled], is_likely[tried, counts] = True, False
        trying = trying[~has_fit[trying]]
        trying = trying[is_likely[trying].any(axis=1)]
    return has_fit


def _likely_counts(distances: Array, doubt: Array) -> Array:
    """Returns, by group and from 1 up, the counts of steps to the farthest weight that suit the nearest one too.

    `doubt` has the same shape, and says by how many steps a weight may be off.
    """
    share = np.where(distances > 0, distances, np.inf).min(axis=0) / distances.max(axis=0)
    places = share[:, None] * np.arange(1, doubt.shape[1] + 1, dtype=F32)
    is_likely: Array = np.abs(places - np.maximum(np.rint(places), 1)) <= 2 * doubt
    return is_likely


def _counts_from_zero(groups: Groups, counts: Array) -> Array:
    sizes = np.abs(groups.weights)
    largest, span = sizes.max(axis=0), groups.weights.max(axis=0) - groups.weights.min(axis=0)
    has_room: Array = (span / largest)[:, None] * counts < len(counts) + 0.5
    has_room &= _likely_counts(sizes, (groups.rounding + groups.underflow / largest)[:, None] * counts)
    return has_room


def _fit_through_zero(groups: Groups, counts: Array) -> tuple[Lattice, Array]:
    """Each weight allows a range of steps, and the ranges must overlap."""
    sizes = np.abs(groups.weights)
    places, noise = np.rint(sizes / (sizes.max(axis=0) / counts)), groups.noise(sizes)
    # A zero gives NaN, and allows any step.
    least, most = np.fmax.reduce((sizes - noise) / places), np.fmin.reduce((sizes + noise) / places)
    steps = middle = (least + most) / 2
    # Scales are mostly 16-bit numbers, so one that is in the range is taken to be the true one.
    for dtype in (F16, BF16):
        short = middle.astype(dtype).astype(F32)
        steps = np.where((least <= short) & (short <= most), short, steps)
    # Some weights have been rounded twice, first to float16.
    fits = (least <= most * (1 + groups.rounding / 2)) & (steps > 0) & np.isfinite(steps)
    return Lattice(np.copysign(places, groups.weights), steps, np.zeros(len(steps))), fits


def _doubt_of_sums(groups: Groups, counts: Array) -> Array:
    """In steps. Both the product of code and scale and its sum with the minimum may have been rounded.

    The code is taken to be a high one, for the group may be only a part of the source's.
    """
    lowest, highest = groups.weights.min(axis=0), groups.weights.max(axis=0)
    of_sums = groups.noise(np.maximum(highest, -lowest)) / (highest - lowest)
    doubt: Array = of_sums * counts + groups.rounding * np.maximum(counts, HIGH_CODE)
    return doubt


def _counts_from_lowest(groups: Groups, counts: Array) -> Array:
    return _likely_counts(groups.weights - groups.weights.min(axis=0), _doubt_of_sums(groups, counts[:, None]).T)


def _fit_anywhere(groups: Groups, counts: Array) -> tuple[Lattice, Array]:
    """Fits a line by least squares."""
    distances = groups.weights - groups.weights.min(axis=0)
    places = np.rint(distances / (distances.max(axis=0) / counts))
    weights, centred = groups.weights.astype(np.float64), places - places.mean(axis=0)
    steps = (centred * weights).sum(axis=0) / np.square(centred, dtype=np.float64).sum(axis=0)
    origins = weights.mean(axis=0) - steps * places.mean(axis=0)
    errors = np.abs(origins + steps * places - weights).max(axis=0) / steps
    return Lattice(places, steps, origins), errors <= np.minimum(
        _doubt_of_sums(groups, counts) * FITTING_SLACK, MOST_DOUBT
    )

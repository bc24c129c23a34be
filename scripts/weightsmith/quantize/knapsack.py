"""Picks one choice for each item, to lose the least within a size: the multiple-choice knapsack problem.

It is solved by dynamic programming over the items, with a beam: a partial solution is ranked by the least loss that it
could end with if the remaining items could be split between two choices. That is exact while the beam holds all.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from weightsmith.model.tensors import Array

BEAM = 4096


@dataclass(frozen=True)
class Choice:
    name: str
    size: int
    loss: float


def least_loss(choices: Mapping[str, Sequence[Choice]], size: int, beam: int = BEAM) -> dict[str, Choice]:
    """Returns each item's choice. The smallest ones must fit together."""
    useful = {item: _undominated(own) for item, own in choices.items()}
    # The largest first, so that those which the ranking splits are small.
    items = sorted(useful, key=lambda item: useful[item][0].size - useful[item][-1].size)
    relaxed = _Relaxed([useful[item] for item in items])
    # For each partial solution: what is left over the smallest choices of all the remaining items, and its loss.
    spare, losses = np.array([size - sum(own[0].size for own in useful.values())]), np.zeros(1)
    history = []
    for done, item in enumerate(items, 1):
        own = useful[item]
        spare = (spare[:, None] - [choice.size - own[0].size for choice in own]).ravel()
        losses = (losses[:, None] + [choice.loss for choice in own]).ravel()
        kept = _front(spare, losses)
        kept = kept[np.argsort(losses[kept] - relaxed.saving(done, spare[kept]), kind="stable")[:beam]]
        spare, losses = spare[kept], losses[kept]
        history.append(kept)
    chosen, best = {}, 0
    for item, kept in zip(reversed(items), reversed(history), strict=True):
        best, number = divmod(int(kept[best]), len(useful[item]))
        chosen[item] = useful[item][number]
    return {item: chosen[item] for item in choices}


def least_losses(choices: Mapping[str, Sequence[Choice]], sizes: Array) -> Array:
    """Returns about the least loss within each size: that of the problem in which an item may be split."""
    useful = [_undominated(own) for own in choices.values()]
    spare = sizes - sum(own[0].size for own in useful)
    return np.asarray(sum(own[0].loss for own in useful) - _Relaxed(useful).saving(0, spare))


def _undominated(choices: Sequence[Choice]) -> list[Choice]:
    """Returns the choices that lose less than every smaller one, from the smallest."""
    useful: list[Choice] = []
    for choice in sorted(choices, key=lambda choice: (choice.size, choice.loss)):
        if not useful or choice.loss < useful[-1].loss:
            useful.append(choice)
    return useful


def _front(spare: Array, losses: Array) -> Array:
    """Returns the places of the partial solutions that fit, and that lose less than all with more to spare."""
    order = np.lexsort((losses, -spare))
    order = order[spare[order] >= 0]
    least_before = np.minimum.accumulate(np.concatenate([[np.inf], losses[order][:-1]]))
    front: Array = order[losses[order] < least_before]
    return front


class _Relaxed:
    """The problem in which an upgrade may be taken in part. There it is best to take them by their saving a byte."""

    def __init__(self, items: Sequence[Sequence[Choice]]) -> None:
        upgrades = [
            (number, larger.size - smaller.size, smaller.loss - larger.loss)
            for number, own in enumerate(items)
            for smaller, larger in pairwise(_convex_hull(own))
        ]
        upgrades.sort(key=lambda upgrade: -upgrade[2] / upgrade[1])
        self._items, self._sizes, self._savings = np.array(upgrades, float).reshape(-1, 3).T

    def saving(self, done: int, spare: Array) -> Array:
        """Returns the most loss that the items after the first `done` can save with each number of bytes."""
        remaining = self._items >= done
        sizes, savings = (np.cumsum(np.append(0, each[remaining])) for each in (self._sizes, self._savings))
        return np.asarray(np.interp(spare, sizes, savings))


def _convex_hull(choices: Sequence[Choice]) -> list[Choice]:
    """Returns the choices between which each upgrade saves less a byte than the one before."""

    def rate(smaller: Choice, larger: Choice) -> float:
        return (smaller.loss - larger.loss) / (larger.size - smaller.size)

    hull: list[Choice] = []
    for choice in choices:
        while len(hull) > 1 and rate(hull[-2], hull[-1]) <= rate(hull[-1], choice):
            hull.pop()
        hull.append(choice)
    return hull

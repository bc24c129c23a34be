"""Chooses the next size to try, in the search for the smallest file that meets a user's budgets. Runs on the host.

Each trial rounds the whole model, so there are few. The KL can be predicted, and that points at the answer. A task's
score can't, so there the range is halved.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

KL_BUDGET = "max_kl"
# A trial is aimed this far below the budget, since one that misses it narrowly is wasted.
AIM = 0.96
# A file that is smaller by less than this share is not worth another trial.
WORTH_A_TRIAL = 0.01
LEAST_KL = 1e-12


@dataclass(frozen=True)
class Curve:
    """Rising sizes, and the KL divergence that is predicted for the best mix of each."""

    bytes: list[int]
    mean_kl: list[float]


@dataclass(frozen=True)
class Tried:
    size: int
    """One of the curve's."""
    mean_kl: float
    missed: Sequence[str]


def best_size(tried: Sequence[Tried]) -> int:
    """Returns the smallest size that has met the budgets, or else the largest, whose figures show how far off it is."""
    return min((each.size for each in tried if not each.missed), default=max(each.size for each in tried))


def next_size(curve: Curve, tried: Sequence[Tried], max_kl: float | None, trials_left: int) -> int | None:
    """Returns the size to try now, or None if the search has ended."""
    met = [each.size for each in tried if not each.missed]
    above = min(met) * (1 - WORTH_A_TRIAL) if met else math.inf
    below = max((each.size for each in tried if each.missed and each.size < above), default=0)
    if not (open_sizes := [size for size in curve.bytes if below < size < above]):
        return None
    hopeful = [size for size in open_sizes if max_kl is None or _expected_kl(curve, tried, size) <= AIM * max_kl]
    if not met and (trials_left == 1 or not hopeful):
        return open_sizes[-1]
    if not hopeful:
        return None
    has_only_kl_to_meet = max_kl is not None and all({*each.missed} <= {KL_BUDGET} for each in tried)
    # Where nothing has failed in two halvings, the smallest may well do.
    if has_only_kl_to_meet or (len(met) == len(tried) >= 2):
        return hopeful[0]
    return hopeful[len(hopeful) // 2]


def _expected_kl(curve: Curve, tried: Sequence[Tried], size: int) -> float:
    """Returns the prediction, corrected by how far it was off at the trials on either side."""

    def predicted(at: int) -> float:
        return max(curve.mean_kl[curve.bytes.index(at)], LEAST_KL)

    factors = {each.size: max(each.mean_kl, LEAST_KL) / predicted(each.size) for each in tried}
    if not factors:
        return predicted(size)
    smaller = max((each for each in factors if each <= size), default=min(factors))
    larger = min((each for each in factors if each >= size), default=max(factors))
    share = (size - smaller) / (larger - smaller) if larger > smaller else 0
    return predicted(size) * math.pow(factors[smaller], 1 - share) * math.pow(factors[larger], share)

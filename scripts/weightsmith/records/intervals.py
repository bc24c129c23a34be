"""95% confidence intervals: of one score, and of the difference between two files on the same text or tasks."""

import math
import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass

# A normal variable lies within so many standard deviations of its mean 95% of the time.
Z = 1.96


@dataclass(frozen=True)
class Difference:
    """The second file's figure less the first's."""

    value: float
    low: float
    high: float

    @property
    def is_noise(self) -> bool:
        """Whether another sample of texts or tasks could well give the opposite sign."""
        return self.low <= 0 <= self.high


def score_interval(share: float, rows: int) -> tuple[float, float]:
    """Returns Wilson's interval for a share of so many rows. Unlike the usual one, it holds near 0 and 1 too."""
    weight = Z**2 / rows
    middle = (share + weight / 2) / (1 + weight)
    margin = Z * math.sqrt((share * (1 - share) + weight / 4) / rows) / (1 + weight)
    return max(middle - margin, 0), min(middle + margin, 1)


def difference_of_scores(first_wrong: Collection[int], second_wrong: Collection[int], rows: int) -> Difference:
    """Takes the rows that each gets wrong. Only those on which they differ count, as in Bonett and Price (2012)."""
    gained, lost = len({*first_wrong} - {*second_wrong}), len({*second_wrong} - {*first_wrong})
    up, down = (gained + 1) / (rows + 2), (lost + 1) / (rows + 2)
    margin = Z * math.sqrt((up + down - (up - down) ** 2) / (rows + 2))
    return Difference((gained - lost) / rows, max(up - down - margin, -1), min(up - down + margin, 1))


def difference_of_means(first: Sequence[float], second: Sequence[float]) -> Difference:
    """Takes each file's figure on the same stretches of text, and returns Student's interval for pairs."""
    changes = [after - before for before, after in zip(first, second, strict=True)]
    mean, error = statistics.fmean(changes), statistics.stdev(changes) / math.sqrt(len(changes))
    margin = _student_quantile(len(changes) - 1) * error
    return Difference(mean, mean - margin, mean + margin)


def _student_quantile(freedom: int) -> float:
    """By the first terms of its series, which are within 0.4% from 7 degrees of freedom on."""
    return Z + (Z**3 + Z) / (4 * freedom) + (5 * Z**5 + 16 * Z**3 + 3 * Z) / (96 * freedom**2)

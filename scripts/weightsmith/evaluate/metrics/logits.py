"""How far two models' predictions are apart."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import numpy.typing as npt

from weightsmith.base.errors import UserError
from weightsmith.records.verdict import KIND_PREFIX, CheckFailed, Figures

Logits = npt.NDArray[Any]

# Two float32 programs on the same weights differ by about 1e-10; a wrong rope factor can give 3e-5.
SAME_MODEL_KL = 1e-6
# float32 gets a KL right to within about 2e-7.
SMALLEST_KL_IN_FLOAT32 = 1e-4
LARGEST_LOG = 700
TINY = 1e-300
# What float32 can't tell from nothing, in a sum of probabilities.
SMALLEST_REMAINDER = 1e-7
UNSCORED = ""
# Neighbouring tokens are hard or easy together, so the standard error is that of the means of such runs.
TOKENS_A_RUN, FEWEST_RUNS = 32, 8
TOKENS_FOR_A_WORKER = 16


def distribution(row: Logits, dtype: npt.DTypeLike = np.float64) -> tuple[Logits, Logits]:
    """Returns a row's log probabilities and probabilities."""
    logs = np.subtract(row, row.max(), dtype=dtype)
    probabilities = np.exp(logs)
    total = probabilities.sum()
    logs -= np.log(total)
    probabilities *= 1 / total
    return logs, probabilities


@dataclass(frozen=True)
class _Score:
    divergence: float
    agrees: bool
    losses: tuple[float, float] | None
    """The negative log probability of the next token, as expected and as found."""


def _score(expected: Logits, found: Logits, next_id: int | None) -> _Score:
    """Compares two rows. Only a tiny KL needs float64, which is slow."""
    for dtype in dict.fromkeys((np.result_type(expected, found, np.float32), np.dtype(np.float64))):
        (first, weights), (second, _) = distribution(expected, dtype), distribution(found, dtype)
        if (divergence := float((weights * (first - second)).sum())) >= SMALLEST_KL_IN_FLOAT32:
            break
    losses = None if next_id is None else (-float(first[next_id]), -float(second[next_id]))
    return _Score(divergence, bool(expected.argmax() == found.argmax()), losses)


def completed(partial: Logits, expected: Logits) -> Logits:
    """Fills in NaN log probabilities to share what is left as `expected` does. The KL is then a lower bound."""
    wanted, hidden = np.array([distribution(row)[1] for row in expected]), np.isnan(partial)
    left = 1 - np.nansum(np.exp(partial.astype(np.float64)), axis=1, keepdims=True)
    share = np.maximum(left, SMALLEST_REMAINDER) / np.maximum((wanted * hidden).sum(axis=1, keepdims=True), TINY)
    return np.where(hidden, np.log(np.maximum(wanted * share, TINY)), partial)


@dataclass
class Comparison:
    token_count: int | None = None
    """A converter may cut off the rows past so many, which have no token. Without it, no logit may be missing."""
    pool: Executor | None = None
    """Shares the positions among these workers."""
    divergences: list[float] = field(default_factory=list)
    by_kind: dict[str, list[float]] = field(default_factory=dict)
    agreements: int = 0
    predictions: int = 0
    expected_loss: float = 0.0
    found_loss: float = 0.0

    def add(self, expected: Logits, found: Logits, next_ids: Sequence[int] = (), kinds: Sequence[str] = ()) -> None:
        """Scores consecutive positions. Without `kinds` all count, and without `next_ids` there is no perplexity."""
        width = expected.shape[1]
        if not min(self.token_count or width, width) <= found.shape[1] <= width:
            counts = f"{found.shape[1]:,} logits for each token, and the source {width:,}"
            raise CheckFailed("vocabulary", f"The runtime gives {counts}.")
        pairs = list(zip(np.asarray(expected)[:, : found.shape[1]], found, strict=True))
        positions = [position for position in range(len(pairs)) if not kinds or kinds[position] != UNSCORED]

        def scores(first: int) -> list[_Score]:
            own = positions[first : first + TOKENS_FOR_A_WORKER]
            return [_score(*pairs[at], next_ids[at] if at < len(next_ids) else None) for at in own]

        parts = (self.pool.map if self.pool else map)(scores, range(0, len(positions), TOKENS_FOR_A_WORKER))
        for position, own in zip(positions, chain.from_iterable(parts), strict=True):
            self.divergences.append(own.divergence)
            if kinds:
                self.by_kind.setdefault(kinds[position], []).append(own.divergence)
            self.agreements += own.agrees
            if own.losses:
                self.predictions += 1
                self.expected_loss += own.losses[0]
                self.found_loss += own.losses[1]

    @property
    def positions(self) -> int:
        """Counts the positions that have been scored."""
        return len(self.divergences)

    @property
    def mean_kl(self) -> float:
        """Averages the divergences, without the sign that rounding can give a zero."""
        return abs(float(np.mean(self.divergences)))

    @property
    def runs(self) -> list[float]:
        """The mean divergence of each run of neighbouring positions."""
        count = min(self.positions, max(self.positions // TOKENS_A_RUN, FEWEST_RUNS))
        return [float(run.mean()) for run in np.array_split(self.divergences, count)]

    def figures(self) -> Figures:
        """Returns the figures of eval.json's `quality`, and refuses a text in which nothing was scored."""
        if not self.predictions:
            raise UserError(
                "No assistant turn of the evaluation text fits this runtime's context. "
                "Set options.eval.chat_turns to all."
            )
        source, found = (
            math.exp(min(loss / self.predictions, LARGEST_LOG)) for loss in (self.expected_loss, self.found_loss)
        )
        runs = self.runs
        return {
            "tokens": self.positions,
            "mean_kl": self.mean_kl,
            "kl_standard_error": float(np.std(runs)) / math.sqrt(max(len(runs) - 1, 1)),
            "kl_p99": abs(float(np.percentile(self.divergences, 99))),
            "top1_agreement": self.agreements / self.positions,
            "perplexity": found,
            "source_perplexity": source,
            "perplexity_ratio": found / source,
            **{KIND_PREFIX + kind: abs(float(np.mean(own))) for kind, own in self.by_kind.items()},
        }

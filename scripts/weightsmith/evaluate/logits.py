"""How far two models' predictions are apart."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from weightsmith.jsonfiles import Json

Logits = npt.NDArray[Any]

# Two float32 programs on the same weights differ by about 1e-10; a wrong rope factor can give 3e-5.
SAME_MODEL_KL = 1e-6
LARGEST_LOG = 700
TINY = 1e-300
# What float32 can't tell from nothing, in a sum of probabilities.
SMALLEST_REMAINDER = 1e-7


def _log_probabilities(row: Logits) -> Logits:
    shifted = row.astype(np.float64) - row.max()
    result: Logits = shifted - np.log(np.exp(shifted).sum())
    return result


def completed(partial: Logits, expected: Logits) -> Logits:
    """Log probabilities whose NaNs share what is left as `expected` does, which makes their KL a lower bound."""
    wanted, hidden = np.exp([_log_probabilities(row) for row in expected]), np.isnan(partial)
    left = 1 - np.nansum(np.exp(partial.astype(np.float64)), axis=1, keepdims=True)
    share = np.maximum(left, SMALLEST_REMAINDER) / np.maximum((wanted * hidden).sum(axis=1, keepdims=True), TINY)
    return np.where(hidden, np.log(np.maximum(wanted * share, TINY)), partial)


@dataclass
class Comparison:
    positions: int = 0
    divergence: float = 0.0
    agreements: int = 0
    predictions: int = 0
    expected_loss: float = 0.0
    found_loss: float = 0.0

    def add(self, expected: Logits, found: Logits, next_ids: Sequence[int] = ()) -> None:
        # A converter may cut off the last rows of an embedding, where they have no token.
        for position, rows in enumerate(zip(expected[:, : found.shape[1]], found, strict=True)):
            first, second = map(_log_probabilities, rows)
            self.positions += 1
            self.divergence += float((np.exp(first) * (first - second)).sum())
            self.agreements += int(first.argmax() == second.argmax())
            if position < len(next_ids):
                self.predictions += 1
                self.expected_loss -= float(first[next_ids[position]])
                self.found_loss -= float(second[next_ids[position]])

    @property
    def mean_kl(self) -> float:
        return abs(self.divergence) / self.positions

    def figures(self) -> Json:
        source, found = (
            math.exp(min(loss / self.predictions, LARGEST_LOG)) for loss in (self.expected_loss, self.found_loss)
        )
        return {
            "tokens": self.positions,
            "mean_kl": self.mean_kl,
            "top1_agreement": self.agreements / self.positions,
            "perplexity": found,
            "source_perplexity": source,
            "perplexity_ratio": found / source,
        }

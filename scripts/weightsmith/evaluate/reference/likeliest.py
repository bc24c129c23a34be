"""The step that cuts the reference down to each position's likeliest tokens, for a hand-off to carry."""

import shutil
from pathlib import Path

import numpy as np

from weightsmith.base.step import Job
from weightsmith.evaluate.metrics.logits import Logits, completed, distribution
from weightsmith.evaluate.reference.expected import RECORD, Window, read_expected

KEPT = 1024
NOTE = (
    f"The hand-off carried the source's {KEPT:,} likeliest tokens for each position, and the KL takes all others as "
    "one. So it is slightly lower than with all of them."
)


def run(job: Job) -> None:
    """Writes the reference's record, and each window's likeliest tokens with their log-probabilities."""
    reference = job.inputs / "reference"
    expected = read_expected(reference)
    shutil.copyfile(reference / RECORD, job.output / RECORD)
    for window in expected.windows if expected.has_reference else ():
        rows = [_likeliest(row, window.ids[at + 1 : at + 2]) for at, row in enumerate(window.logits(reference))]
        ids, logs = zip(*rows, strict=True)
        np.savez(_file(window, job.output), ids=np.array(ids, np.int32), logs=np.array(logs, np.float32))


def _likeliest(row: Logits, following: list[int]) -> tuple[Logits, Logits]:
    logs = distribution(row)[0]
    ranks = -logs
    # The token that really follows stays, for the source's perplexity.
    ranks[following] = -np.inf
    ids = np.sort(np.argpartition(ranks, min(KEPT, len(ranks)) - 1)[:KEPT])
    return ids, logs[ids]


def _file(window: Window, folder: Path) -> Path:
    return folder / f"likeliest-{window.number}.npz"


class SourceLogits:
    """A window's, from a whole reference or from one that was cut down."""

    def __init__(self, window: Window, folder: Path) -> None:
        self._window, self._folder = window, folder
        self.is_cut = _file(window, folder).exists()
        self._kept = dict(np.load(_file(window, folder))) if self.is_cut else {}

    def at(self, rows: list[int], found: Logits) -> Logits:
        """Returns the logits of these rows. Tokens that were left out share their probability as in `found`."""
        if not self.is_cut:
            return self._window.logits(self._folder)[rows]
        ids, width = self._kept["ids"][rows], found.shape[1]
        partial = np.full((len(rows), max(width, ids.max() + 1)), np.nan)
        np.put_along_axis(partial, ids, self._kept["logs"][rows], axis=1)
        return completed(partial[:, :width], np.nan_to_num(found, nan=np.nanmin(found)))

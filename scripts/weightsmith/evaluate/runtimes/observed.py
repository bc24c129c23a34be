"""What a runtime did with an artifact, as far as its judge must know."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from weightsmith.base.jsonfiles import Json, read_json, write_json
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.reference.expected import Window

RECORD = "observed.json"
# The role of an upstream converter's float32, against which its other precisions are held.
EXACT = "exact"
SAMPLED_ROWS = 128


@dataclass(frozen=True)
class Sample:
    """Rows of a window's logits, kept to be compared with transformers on the artifact's own weights."""

    check: str
    window: int
    rows: list[int]
    activations: str
    """The narrowest type that the runtime rounded them to."""

    def save(self, logits: Logits, folder: Path) -> "Sample":
        """Writes the sample's logits under its check's name, and returns the sample."""
        np.save(folder / f"{self.check}.npy", logits)
        return self

    def logits(self, folder: Path) -> Logits:
        """Reads the logits that `save` has written."""
        loaded: Logits = np.load(folder / f"{self.check}.npy")
        return loaded


def sample_of(window: Window, activations: str) -> Sample:
    """Chooses those rows of a text that the reference has kept. Where it has all, they are evenly spaced."""
    length = len(window.ids)
    spaced = range(length - 1, -1, -max(1, length // SAMPLED_ROWS))
    rows = [row for row in window.rows or reversed(spaced) if row < length]
    return Sample("logits past the original context" if window.start else "logits", window.number, rows, activations)


def sample_window(window: Window, logits: Logits, activations: str, folder: Path) -> Sample:
    """Saves the chosen rows of a whole text's logits."""
    sample = sample_of(window, activations)
    return sample.save(logits[sample.rows], folder)


@dataclass(frozen=True)
class Observed:
    token_ids: dict[str, list[int]]
    stop_ids: list[int]
    chats: list[Json]
    samples: list[Sample]
    rotations: list[list[float]] = field(default_factory=list)
    """The frequencies of each of a foreign decoder's rotary embeddings."""
    sliding_window: int = 0
    """The one that llama.cpp applies, if any."""

    def is_finite(self, folder: Path) -> bool:
        """Tells whether the samples in this folder are free of NaN and infinity."""
        return all(np.isfinite(sample.logits(folder)).all() for sample in self.samples)

    def save(self, folder: Path) -> None:
        """Writes observed.json. The samples have saved their own logits."""
        write_json(folder / RECORD, asdict(self))


def read_observed(folder: Path) -> Observed:
    """Reads what `Observed.save` has written."""
    record = read_json(folder / RECORD)
    return Observed(samples=[Sample(**sample) for sample in record.pop("samples")], **record)

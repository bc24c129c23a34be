"""What an engine is expected to compute, and what it did."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.runtimes.observed import Sample
from weightsmith.jsonfiles import Json, read_json, write_json
from weightsmith.records.verdict import Figures


@dataclass(frozen=True)
class Expectation:
    """transformers on the weights that the engine is built from, for the opening of the first window."""

    ids: list[int]
    logits: Logits
    prompts: list[Json]
    """Openings as `text` and `tokens`, for a runtime that takes no ids. `opening` is their BOS, spelled out."""

    def save(self, folder: Path) -> None:
        np.save(folder / "logits.npy", self.logits)
        write_json(folder / "expectation.json", {"ids": self.ids, "prompts": self.prompts})


def read_expectation(folder: Path) -> Expectation:
    return Expectation(logits=np.load(folder / "logits.npy"), **read_json(folder / "expectation.json"))


@dataclass(frozen=True)
class EngineRun:
    runtime: str
    quality: Figures | None
    """Against the source, or None where a logit was not finite."""
    samples: list[Sample]
    regrets: list[float]
    """For each token that the engine chose with its cache: how far its own prefill puts that below the best."""
    gaps: list[str]
    """What this runtime does not let the gate see."""
    answers: list[list[int]]

    def save(self, folder: Path) -> None:
        write_json(folder / "run.json", asdict(self))


def read_run(folder: Path) -> EngineRun:
    record = read_json(folder / "run.json")
    return EngineRun(samples=[Sample(**sample) for sample in record.pop("samples")], **record)

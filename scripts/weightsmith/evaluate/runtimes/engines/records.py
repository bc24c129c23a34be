"""What an engine is expected to compute, and what it did."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from weightsmith.base.jsonfiles import Json, read_json, write_json
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.reference.vision_records import Embeddings
from weightsmith.evaluate.runtimes.observed import Sample
from weightsmith.records.drafting import Drafting
from weightsmith.records.verdict import Answer, Figures

EXPECTED_TOKENS = 128
PICTURE = "picture.npy"
DRAFT_TRIAL = "drafting.json"


@dataclass(frozen=True)
class Expectation:
    """What the weights that the engine is built from give, for the opening of the first window."""

    ids: list[int]
    logits: Logits
    prompts: list[Json]
    """Openings as `text` and `tokens`, for a runtime that takes no ids. `opening` is their BOS, spelled out."""
    oracle: str = "transformers on the artifact's own weights"
    """What has computed it."""
    picture: Embeddings | None = None
    stop_ids: list[int] = field(default_factory=list)

    def save(self, folder: Path) -> None:
        """Writes the logits and any picture as arrays, and the rest as JSON."""
        np.save(folder / "logits.npy", self.logits)
        record = {"ids": self.ids, "prompts": self.prompts, "oracle": self.oracle, "stop_ids": self.stop_ids}
        write_json(folder / "expectation.json", record)
        if self.picture is not None:
            np.save(folder / PICTURE, self.picture)


def read_expectation(folder: Path) -> Expectation:
    """Reads what `Expectation.save` has written."""
    picture = np.load(folder / PICTURE) if (folder / PICTURE).exists() else None
    return Expectation(logits=np.load(folder / "logits.npy"), picture=picture, **read_json(folder / "expectation.json"))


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
    spelled: list[Answer] = field(default_factory=list)
    """The answers as text, from a runtime whose engine has its tokenizer in no other form."""
    cache_kl: float | None = None
    """What a quantised KV cache adds, beside one of float16."""
    chats: list[list[int] | None] | None = None
    """From a runtime with a server of its own: the ids of its prompt for each probe chat, unless it refuses that."""
    stop_ids: list[int] | None = None
    is_rehearsal: bool = False
    """Whether a CPU has stood in for the engine's GPU."""

    def save(self, folder: Path) -> None:
        """Writes run.json. The samples have saved their own logits."""
        write_json(folder / "run.json", asdict(self))


@dataclass(frozen=True)
class DraftTrial:
    figures: Drafting
    regrets: list[float]
    """For each greedy answer: how far below the best logit the first token is that the draft has changed."""

    def save(self, folder: Path) -> None:
        """Writes it beside run.json."""
        write_json(folder / DRAFT_TRIAL, asdict(self))


def read_draft_trial(folder: Path) -> DraftTrial | None:
    """Reads what `DraftTrial.save` has written, if the engine drafts."""
    if not (folder / DRAFT_TRIAL).exists():
        return None
    record = read_json(folder / DRAFT_TRIAL)
    return DraftTrial(Drafting(**record["figures"]), record["regrets"])


def read_run(folder: Path) -> EngineRun:
    """Reads what `EngineRun.save` has written."""
    record = read_json(folder / "run.json")
    samples, spelled = (
        [Sample(**each) for each in record.pop("samples")],
        [Answer(**each) for each in record.pop("spelled")],
    )
    return EngineRun(samples=samples, spelled=spelled, **record)

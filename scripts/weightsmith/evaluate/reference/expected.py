"""What the reference step leaves for the runtimes and judges."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from weightsmith.base.jsonfiles import Json, read_json, write_json
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.reference.answers import Question

RECORD = "expected.json"
VECTORS = "vectors.npy"
FLOAT16_MAX = 65504
FIRST_RANGE = 128
# An embedding model's graph is checked on so many windows, which have each of the passages' lengths.
CHECKED_PASSAGES = 10
# The folder of the short reference. It has the same form, and a sample of the built-in text as its windows.
SHORT = "short"
# In that, a further reference of the first window alone, for a model whose YaRN llama.cpp can't follow exactly.
TRUNCATED_YARN = "truncated_yarn"


@dataclass(frozen=True)
class Window:
    number: int
    ids: list[int]
    start: int = 0
    """The first token's position. Above 0 it selects long rope's second list, at the cost of few tokens."""
    kinds: list[str] = field(default_factory=list)
    """For each position, the kind of text that it is scored as, if any. Empty where all are scored alike."""
    rows: list[int] = field(default_factory=list)
    """The positions whose logits are kept, in rising order. Empty where all are."""

    def logits_file(self, folder: Path) -> Path:
        """Returns where a reference's folder has this window's logits."""
        return folder / f"logits-{self.number}.npy"

    def logits(self, folder: Path) -> Logits:
        """Returns this window's logits from a reference's folder, mapped and not read."""
        loaded: Logits = np.load(self.logits_file(folder), mmap_mode="r")
        return loaded

    def logits_at(self, folder: Path, rows: list[int]) -> Logits:
        """Returns the logits of some of the positions that are kept."""
        return self.logits(folder)[[self.rows.index(row) for row in rows] if self.rows else rows]


@dataclass(frozen=True)
class Expected:
    windows: list[Window]
    token_ids: dict[str, list[int]]
    """For each probe string, with whatever the tokenizer puts around a text."""
    chats: list[Json]
    """Each with its `messages`, any `tools`, and the `prompt` that transformers makes of them."""
    settings: Json
    """The hyperparameters and rotary frequencies, as transformers reads them."""
    peak_activation: float
    """On the evaluation text. The short reference has it, and the matmuls' too, only where float16 can't hold it."""
    questions: list[Question]
    has_reference: bool = True
    """Without one the windows have no logits."""
    peak_matmul_input: float = 0.0
    has_gelu: bool = False
    has_experts: bool = False
    rotations: list[list[float]] = field(default_factory=list)
    """The frequencies of each of the model's rotary embeddings."""
    unused: list[str] = field(default_factory=list)
    """The tensors that transformers does not run."""
    float32_activations: bool = False
    """The cost is to be that of the weights alone, and not that of the runtime's usual arithmetic."""
    spans: list[int] = field(default_factory=list)
    """The numbers of tokens past which a model outside the families may compute otherwise, such as its window."""
    greedy_questions: list[Question] = field(default_factory=list)
    """All that the source has answered. `questions` are those among them that are shown."""

    @property
    def token_count(self) -> int:
        """Returns how many ids have a token, judging by the probe strings, which hold the last added ones."""
        return 1 + max((id_ for ids in self.token_ids.values() for id_ in ids), default=-1)

    def save(self, folder: Path) -> None:
        """Writes all but the logits, which have a file for each window."""
        write_json(folder / RECORD, asdict(self))


def position_ranges(length: int) -> list[int]:
    """Returns where a long text's ranges of positions start, and its length. Each is as long as all before it."""
    ends = (FIRST_RANGE << doublings for doublings in range(length.bit_length()))
    # A last range that is much shorter would be mostly noise.
    return [0, *(end for end in ends if end * 1.25 <= length), length]


def read_expected(folder: Path) -> Expected:
    """Reads what `Expected.save` wrote."""
    record = read_json(folder / RECORD)
    for key in ("questions", "greedy_questions"):
        record[key] = [Question(**question) for question in record.get(key, ())]
    return Expected([Window(**window) for window in record.pop("windows")], **record)


def read_vectors(folder: Path) -> Logits:
    """Reads an embedding model's vectors, or a reranker's chances: a row for each window."""
    loaded: Logits = np.load(folder / VECTORS)
    return loaded

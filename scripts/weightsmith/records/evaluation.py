"""eval.json. docs/gate.md describes its keys."""

from typing import Literal

from msgspec import Struct

from weightsmith.records.beyond_next_token import GreedyMatch, KlAtPositions
from weightsmith.records.drafting import Drafting
from weightsmith.records.loss import grade_loss
from weightsmith.records.notes import Note
from weightsmith.records.scores import BenchmarkScore, TaskScores
from weightsmith.records.speed import Speed
from weightsmith.records.sweep import Trial
from weightsmith.records.verdict import FAILED, PASSED, Answer, Figures

EVALUATION = "eval.json"
OWN_CONVERTER = "Weightsmith"
SKIPPED = "skipped"
IGNORES_TOOLS = "Its chat template ignores tools, so the model never sees those that a request offers."


class StagedCheck(Struct, frozen=True):
    stage: str
    name: str
    status: str
    detail: str


class SourceNotes(Struct, frozen=True):
    lossy: bool
    notes: list[Note]


class Evaluation(Struct):
    format_version: Literal[1]
    passed: bool | None
    level: str
    converter: str
    checks: list[StagedCheck]
    warnings: list[str]
    notes: list[str]
    quality: Figures
    layer_errors: dict[str, float]
    answers: list[Answer]
    speed: Speed | None
    source: SourceNotes
    loss: str | None = None
    tensor_types: dict[str, float] = {}
    calibrated: bool = False
    method: str | None = None
    kl_by_kind: dict[str, float] = {}
    tasks: TaskScores | None = None
    lm_eval: list[BenchmarkScore] = []
    prompt_format: str | None = None
    kl_runs: list[float] = []
    kl_by_position: list[KlAtPositions] = []
    greedy: GreedyMatch | None = None
    ignores_tools: bool = False
    sweep: list[Trial] = []
    drafting: Drafting | None = None

    @property
    def missed_budgets(self) -> list[StagedCheck]:
        """The checks that have failed. Any but a budget's leaves no evaluation."""
        return [check for check in self.checks if check.status == FAILED]

    def has_met(self, budget: str) -> bool:
        """Tells whether the user has set this budget, and the artifact is within it."""
        return any(check.name == budget and check.status == PASSED for check in self.checks)

    def __post_init__(self) -> None:
        # Always from the figures, so that 0.1.0's records have one too, and no record has another.
        self.loss = grade_loss(self.quality, quantized_source=self.source.lossy)

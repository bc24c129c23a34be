"""The checks that a judge has made. A failed one ends the job, so a verdict holds none."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import write_json
from weightsmith.records.scores import BenchmarkScore, TaskScores

VERDICT_FILE = "verdict.json"
# The level of a verdict whose logits could be compared with nothing.
NO_REFERENCE = "no reference"
GATE_FAILURE = "The gate's check"
PASSED, WARNING = "passed", "warning"

Figures = dict[str, int | float]
"""By name, such as `mean_kl`. A runtime gives those that it can, and a new figure needs no new format version."""
# Before the name of a kind of text, it names the mean KL on that kind.
KIND_PREFIX = "mean_kl on "


class CheckFailed(UserError):
    def __init__(self, check: str, detail: str) -> None:
        super().__init__(f"{GATE_FAILURE} `{check}` failed, so nothing was released. {detail}")
        self.detail = detail


@dataclass(frozen=True)
class Check:
    name: str
    status: str
    detail: str


@dataclass(frozen=True)
class Answer:
    prompt: str
    source: str
    artifact: str


@dataclass
class Verdict:
    level: str
    checks: list[Check] = field(default_factory=list)
    quality: Figures = field(default_factory=dict)
    layer_errors: dict[str, float] = field(default_factory=dict)
    answers: list[Answer] = field(default_factory=list)
    tasks: TaskScores | None = None
    lm_eval: list[BenchmarkScore] = field(default_factory=list)

    def passed(self, check: str, detail: str) -> None:
        self.checks.append(Check(check, PASSED, detail))

    def require(self, check: str, holds: bool, detail: str) -> None:
        if not holds:
            raise CheckFailed(check, detail)
        self.passed(check, detail)

    def warn(self, check: str, detail: str) -> None:
        """For what a runtime can't do however right the file is."""
        self.checks.append(Check(check, WARNING, detail))

    def save(self, folder: Path) -> None:
        write_json(folder / VERDICT_FILE, asdict(self))

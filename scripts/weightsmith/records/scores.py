"""What an artifact and its source scored on the user's tasks and on benchmarks, as eval.json holds it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from weightsmith.records.intervals import score_interval

ANSWERS_FILE = "answers.jsonl"
BENCHMARK_PREFIX = "lm_eval "
EXAMS = ("tasks", "lm_eval")
"""Each is an option of options.eval, and leads to a verdict of its own."""


def verdict_role(exam: str) -> str:
    """Returns the role under which later steps see the verdict on tasks or benchmarks."""
    return f"{exam}_verdict"


@dataclass(frozen=True)
class AnsweredRow:
    """A line of the local file of answers. It holds the user's text, so it goes into nothing that is passed on."""

    row: int
    prompt: str
    expected: str | None
    """None where the artifact's answer is compared with the source's."""
    source: str
    artifact: str
    source_right: bool
    artifact_right: bool
    source_cut_off: bool
    artifact_cut_off: bool


class _Numbered(TypedDict):
    row: int


class Regression(_Numbered, total=False):
    """A row that the source gets right, and the artifact wrong. Only the records of 0.2.0 hold more than its number."""

    prompt: str
    expected: str | None
    source: str
    artifact: str


@dataclass(frozen=True)
class TaskScores:
    source: float | None
    artifact: float | None
    """Each is a share of the rows that have an expected answer, and None where there are none."""
    total: int
    regressions: list[Regression]
    runtime: str
    """In which the artifact has answered."""
    compared: int = 0
    """The rows without an expected answer."""
    agreement: float | None = None
    """The share of those on which the artifact answers as the source does."""
    source_cut_off: int = 0
    cut_off: int = 0
    answers_sha256: str | None = None
    """Of the local file of answers."""
    wrong_rows: list[int] | None = None
    source_wrong_rows: list[int] | None = None
    """With these, two files can be compared row by row. Up to 0.2.0 a record has neither."""
    tasks_sha256: str | None = None

    @property
    def scored(self) -> int:
        """The number of rows that have an expected answer."""
        return self.total - self.compared

    @property
    def can_show_a_loss(self) -> bool:
        """Whether an artifact could do worse than the source. It can't where that gets no row right."""
        return bool(self.source or self.agreement or self.regressions)

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval of the artifact's score, if it has one."""
        return None if self.artifact is None else score_interval(self.artifact, self.scored)

    def in_words(self, against: str = "the source") -> str:
        """Returns the scores as counts of rows, in a sentence for each kind of row."""
        findings = []
        if self.source is not None and self.artifact is not None:
            right, source_right = round(self.artifact * self.scored), round(self.source * self.scored)
            findings.append(f"gets {right} of {self.scored} tasks right, and {against} {source_right}")
        if self.agreement is not None:
            agreed = round(self.agreement * self.compared)
            findings.append(f"agrees with {against} on {agreed} of {self.compared} prompts with no expected answer")
        return f"In {self.runtime} it {'. It '.join(findings)}."


@dataclass(frozen=True)
class BenchmarkScore:
    task: str
    metric: str
    source: float
    artifact: float
    standard_error: float | None
    """Of the artifact's score, where the harness gives one."""

    def in_words(self) -> str:
        """Returns a sentence that sets the artifact's score beside the source's."""
        error = f" ± {self.standard_error:.2g}" if self.standard_error is not None else ""
        return f"On {self.task} its {self.metric} is {self.artifact:.4g}{error}, and the source's {self.source:.4g}."


def scores_as_figures(tasks: TaskScores | None, benchmarks: Sequence[BenchmarkScore] = ()) -> dict[str, float]:
    """Returns the scores under the names that `quality` gives them, which is what a provenance claims."""
    figures: dict[str, float | None] = {}
    if tasks:
        figures = {"task_score": tasks.artifact, "source_task_score": tasks.source, "task_agreement": tasks.agreement}
    figures |= {f"{BENCHMARK_PREFIX}{each.task} {each.metric}": each.artifact for each in benchmarks}
    return {name: value for name, value in figures.items() if value is not None}

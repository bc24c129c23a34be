"""What an artifact and its source scored on the user's tasks and on benchmarks, as eval.json holds it."""

from collections.abc import Sequence
from dataclasses import dataclass

from weightsmith.errors import printable

LONGEST_QUOTE = 60
BENCHMARK_PREFIX = "lm_eval "
EXAMS = ("tasks", "lm_eval")
"""Each is an option of options.eval, and leads to a verdict of its own."""


def verdict_role(exam: str) -> str:
    return f"{exam}_verdict"


@dataclass(frozen=True)
class Regression:
    """A task that the source gets right, and the artifact wrong."""

    row: int
    prompt: str
    expected: str | None
    source: str
    artifact: str

    def in_words(self) -> str:
        wanted = (
            f"the source answers {_quoted(self.source)}"
            if self.expected is None
            else f"{_quoted(self.expected)} is expected"
        )
        return f"Row {self.row}, {_quoted(self.prompt)}: it answers {_quoted(self.artifact)}, where {wanted}."


@dataclass(frozen=True)
class TaskScores:
    source: float
    artifact: float
    total: int
    regressions: list[Regression]
    runtime: str
    """In which the artifact has answered."""

    def in_words(self) -> str:
        right, source_right = round(self.artifact * self.total), round(self.source * self.total)
        return f"In {self.runtime} it gets {right} of {self.total} tasks right, and the source {source_right}."


@dataclass(frozen=True)
class BenchmarkScore:
    task: str
    metric: str
    source: float
    artifact: float
    standard_error: float | None
    """Of the artifact's score, where the harness gives one."""

    def in_words(self) -> str:
        error = f" ± {self.standard_error:.2g}" if self.standard_error is not None else ""
        return f"On {self.task} its {self.metric} is {self.artifact:.4g}{error}, and the source's {self.source:.4g}."


def scores_as_figures(tasks: TaskScores | None, benchmarks: Sequence[BenchmarkScore] = ()) -> dict[str, float]:
    """As `quality` repeats them, which is what a provenance claims."""
    figures = {"task_score": tasks.artifact, "source_task_score": tasks.source} if tasks else {}
    return figures | {f"{BENCHMARK_PREFIX}{each.task} {each.metric}": each.artifact for each in benchmarks}


def _quoted(text: str) -> str:
    text = " ".join(text.split())
    return f'"{printable(text[:LONGEST_QUOTE])}{"…" if len(text) > LONGEST_QUOTE else ""}"'

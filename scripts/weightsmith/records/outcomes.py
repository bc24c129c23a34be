"""What became of each file of a run or a comparison. `--json` and the report are written from these."""

from typing import Literal

from msgspec import Struct

from weightsmith.records.evaluation import Evaluation

BUDGET_STATUS = 3
"""The exit status where all was built and checked, and a budget was missed."""


class Outcome(Struct, frozen=True):
    name: str
    evaluation: Evaluation | None = None
    """With the figures, also where it has missed a budget."""
    error: str | None = None
    recommended: str | None = None
    """Why it is the one to ship, if it is."""

    @property
    def has_failed(self) -> bool:
        """Whether anything went wrong but a budget."""
        return bool(self.error) and not (self.evaluation and self.evaluation.missed_budgets)


class RunOutcome(Struct, frozen=True):
    """What Snakemake's process leaves for the command that has started it."""

    results: list[Outcome] = []
    error: str | None = None
    """Why the run has ended before its first job."""
    has_failed: bool = False
    """A job has failed, and not for a budget."""


class OverBudget(Struct, frozen=True):
    """An artifact that was not released, since it has missed a budget."""

    format_version: Literal[1]
    model: str
    target: str
    evaluation: Evaluation


class Comparison(Struct, frozen=True):
    """The last `weightsmith compare` in a working folder, for its report."""

    format_version: Literal[1]
    source: str | None
    """As the user has named it. Without one, the files were scored on tasks alone, against the first."""
    files: list[Outcome]

"""The sizes that `--fit smallest` has tried."""

from msgspec import Struct

from weightsmith.records.verdict import Figures

OPTIMISTIC = (
    "Its size was chosen by these same figures, so they are optimistic. New texts and tasks would give fair ones."
)


class Trial(Struct, frozen=True):
    fit_bytes: int
    """The size that its mix of types was chosen for."""
    quality: Figures
    """As in eval.json."""
    missed_budgets: list[str]
    """By their options' names."""

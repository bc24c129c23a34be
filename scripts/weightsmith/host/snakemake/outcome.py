"""How Snakemake's process tells the command that has started it what became of each file."""

import os
from pathlib import Path

from weightsmith.host.files import save_record
from weightsmith.records.outcomes import RunOutcome

OUTCOME_VARIABLE = "WEIGHTSMITH_OUTCOME"


def is_outcome_wanted() -> bool:
    """Tells whether a command is waiting for it. Plain `snakemake` is not."""
    return OUTCOME_VARIABLE in os.environ


def leave_outcome(outcome: RunOutcome) -> None:
    """Saves it where the command looks."""
    if is_outcome_wanted():
        save_record(Path(os.environ[OUTCOME_VARIABLE]), outcome)

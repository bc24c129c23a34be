"""Plans `--fit smallest`: a fixed chain of trials, each of whose sizes is chosen from the figures of those before it.

A trial that is not needed repeats the size before it, so the store has all its steps.
"""

from dataclasses import replace

from weightsmith.host.config.fit import TRIALS
from weightsmith.host.locations import work
from weightsmith.host.plan.planned_model import PlannedModel
from weightsmith.records.scores import verdict_role
from weightsmith.targets.format import Target
from weightsmith.targets.gguf.kinds import AUTO

CURVE = f"gguf-{AUTO}/curve"


def trials_left(target: Target) -> int:
    """Returns how many trials there are from this one on, and 0 for the result itself."""
    return len(TRIALS) - TRIALS.index(target.size) if target.size in TRIALS else 0


def search_inputs(model: PlannedModel, target: Target) -> dict[str, str]:
    """Returns the manifests from which a trial's size, or the result's, is chosen. None for a size that is given."""
    if not model.is_searched(target):
        return {}
    inputs = {"curve": CURVE}
    if earlier := TRIALS[: len(TRIALS) - trials_left(target)]:
        last = replace(target, size=earlier[-1]).name
        roles = ["mix", "measured", *([verdict_role("tasks")] if "tasks" in model.exams else [])]
        inputs |= {f"last_{role}": f"{last}/{role}" for role in roles}
    return {role: work(name, model.name) for role, name in inputs.items()}

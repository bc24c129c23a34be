"""The figures of an artifact that has missed a budget. It is not released, so they lie beside the report."""

from collections.abc import Iterator
from pathlib import Path

from weightsmith.engines.builders import EngineTarget
from weightsmith.host.files import load_record, save_record
from weightsmith.host.locations import RESULTS, over_budget
from weightsmith.host.plan.planned_model import PlannedModel
from weightsmith.host.snakemake.ending import Ending
from weightsmith.host.store.answers import keep_answers
from weightsmith.host.store.manifest import find_manifest
from weightsmith.records.evaluation import Evaluation
from weightsmith.records.outcomes import OverBudget
from weightsmith.records.scores import verdict_role
from weightsmith.release.results.disclosure import without_rows
from weightsmith.release.results.evaluation import evaluation

SUFFIX = "over-budget.json"


def figures_path(name: str, target: str) -> Path:
    """Returns where they are kept, until that result is built again."""
    return RESULTS / f"{name}.{target}.{SUFFIX}"


def read_figures(name: str, target: str) -> Evaluation | None:
    """Returns them, if the last run for this result has missed a budget."""
    record = load_record(figures_path(name, target), OverBudget)
    return record.evaluation if record else None


def all_figures() -> Iterator[OverBudget]:
    """Yields those of the whole working folder."""
    yield from filter(None, (load_record(path, OverBudget) for path in sorted(RESULTS.glob(f"*.{SUFFIX}"))))


def keep_figures(model: PlannedModel, name: str, ending: Ending) -> None:
    """Joins what a run has measured of a target that was not released, if a missed budget is the only reason."""
    if name in model.refusals:
        return
    target, paths = model.targets[name], model.release_inputs(name)
    if isinstance(target, EngineTarget):
        target = model.engines[name].portable
        if not ending.manifest(paths["engine"]):
            paths |= model.portable_parts(name, "artifact")
    failed = {
        event.output: event for event in ending.events if event.status == "failed" and event.output in paths.values()
    }
    if not failed or not all(event.is_over_budget for event in failed.values()):
        return
    found = {
        role: find_manifest(over_budget(path)) if path in failed else ending.manifest(path)
        for role, path in paths.items()
    }
    keep_answers(model.name, name, found.get(verdict_role("tasks")))
    gate = evaluation(name, target, {role: each for role, each in found.items() if each}, [])
    save_record(figures_path(model.name, name), OverBudget(1, model.name, name, without_rows(gate)))

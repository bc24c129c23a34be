"""Which of several files to ship. The summary, the report, the card and `compare` all ask this."""

from collections.abc import Mapping
from dataclasses import dataclass

from weightsmith.evaluate.checks.budgets import LOGIT_BUDGETS, TASK_BUDGETS
from weightsmith.records.evaluation import Evaluation
from weightsmith.records.loss import NOTICEABLE, SEVERE, main_figure
from weightsmith.release.choosing.differences import TASKS, basis_of, difference_from_source, differences
from weightsmith.release.pages.figures import loss_in_words

Files = Mapping[str, Evaluation]

MOST_TASK_DROP = 0.05
# Files within this share of each other's size count as equally small, and the better one is taken.
SAME_SIZE = 0.02


@dataclass(frozen=True)
class Recommendation:
    name: str
    reason: str
    among: list[str]


def recommendations(results: Files) -> list[Recommendation]:
    """Takes one model's results by their targets, and recommends one of each format that has several.

    Formats serve different runtimes, so they are set against each other only where each has one file.
    """
    passed = {target: gate for target, gate in results.items() if gate.passed}
    for by_format in (True, False):
        groups: dict[object, dict[str, Evaluation]] = {}
        for target, gate in passed.items():
            groups.setdefault((basis_of(gate), by_format and target.partition("-")[0]), {})[target] = gate
        # `hf` is the source itself, and has no figures.
        measured = ({name: gate for name, gate in group.items() if gate.loss} for group in groups.values())
        if found := [recommend(group) for group in measured if len(group) > 1]:
            return found
    return []


def recommend(files: Files) -> Recommendation:
    """Returns the smallest file that is good enough, or else the best. They must share their text and tasks."""
    has_scores = all(gate.tasks for gate in files.values()) and any(any(_shares(gate)) for gate in files.values())
    name, reason = _by_tasks(files) if has_scores else _by_loss(files)
    return Recommendation(name, reason, list(files))


def _by_tasks(files: Files) -> tuple[str, str]:
    within_budget = {name: gate for name, gate in files.items() if any(map(gate.has_met, TASK_BUDGETS))}
    good = within_budget | {name: gate for name, gate in files.items() if _keeps_up(gate, files)}
    name = _smallest(good) if good else min(files, key=lambda name: _merit(files[name]))
    gate = files[name]
    if name in within_budget:
        reason = "It is the smallest file that meets the budget for the tasks."
    elif not gate.loss:
        reason = "It is the smallest file that does the tasks about as well as the best one."
    elif _is_near(_shares(gate), _source_shares(gate)):
        has_score = gate.tasks and gate.tasks.artifact
        does = "does the tasks about as well as the source" if has_score else "nearly always answers as the source does"
        reason = f"It is the smallest file that {does}."
    else:
        reason = "Every file falls behind the source on the tasks. It is the smallest of those that come closest."
    if gate.loss in (NOTICEABLE, SEVERE):
        reason += f" On general text its loss is {gate.loss}, so try it on anything else that it must do."
    return name, reason


def _keeps_up(gate: Evaluation, files: Files) -> bool:
    """With the source or with the best file, whichever is lower. A file that beats its source has been lucky."""
    best = min(files.values(), key=_merit)
    if _is_near(_shares(gate), _shares(best)):
        gap = differences(best, gate).get(TASKS)
        if gap is None or gap.high >= 0:
            return True
    gap = difference_from_source(gate)
    return bool(gate.loss) and _is_near(_shares(gate), _source_shares(gate)) and (gap is None or gap.high >= 0)


def _shares(gate: Evaluation) -> tuple[float, float]:
    """The score and the agreement stay apart, since many easy rows of one kind could hide the loss on the other."""
    return ((gate.tasks.artifact or 0), (gate.tasks.agreement or 0)) if gate.tasks else (0, 0)


def _source_shares(gate: Evaluation) -> tuple[float, float]:
    return ((gate.tasks.source or 0), float(bool(gate.tasks.compared))) if gate.tasks else (0, 0)


def _is_near(own: tuple[float, float], wanted: tuple[float, float]) -> bool:
    pairs = zip(own, wanted, strict=True)
    return any(own) and all(round(bar - share, 9) <= MOST_TASK_DROP and (share or not bar) for share, bar in pairs)


def _by_loss(files: Files) -> tuple[str, str]:
    within_budget = {name: gate for name, gate in files.items() if any(map(gate.has_met, LOGIT_BUDGETS))}
    good = within_budget | {name: gate for name, gate in files.items() if gate.loss not in (None, NOTICEABLE, SEVERE)}
    if not good:
        name = min(files, key=lambda name: _merit(files[name]))
        return name, f"It is the closest to the source, but try it on your task first. {loss_in_words(files[name])}"
    if (name := _smallest(good)) in within_budget:
        return name, "It is the smallest file that meets the budget for its loss of quality."
    if files[name].source.lossy:
        return name, "It is the smallest file that is close to its source, which was quantised already."
    return name, "It is the smallest file whose loss of quality is at most small."


def _smallest(files: Files) -> str:
    least = min(gate.quality["size_bytes"] for gate in files.values())
    small = [name for name, gate in files.items() if gate.quality["size_bytes"] <= least * (1 + SAME_SIZE)]
    return min(small, key=lambda name: _merit(files[name]))


def _merit(gate: Evaluation) -> tuple[float, float, float]:
    """Sorts the best first: by the rows that it gets right, then by its distance from the source, then by its size."""
    score, agreement = _shares(gate)
    right = score * gate.tasks.scored + agreement * gate.tasks.compared if gate.tasks else 0
    figure = main_figure(gate.quality)[0]
    distance = gate.quality.get(figure, 0) * (-1 if figure == "mean_cosine" else 1)
    return -round(right), distance, gate.quality["size_bytes"]

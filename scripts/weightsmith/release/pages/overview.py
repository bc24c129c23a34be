"""The top of the report: every file in one table, which to ship, and size against quality."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from weightsmith.base.errors import readable_size
from weightsmith.base.jsonfiles import Json
from weightsmith.host.locations import result_folder
from weightsmith.records.evaluation import Evaluation
from weightsmith.records.outcomes import Comparison, OverBudget
from weightsmith.release.choosing.differences import basis_of, differences_in_words
from weightsmith.release.choosing.disagreements import disagreements
from weightsmith.release.pages import plots
from weightsmith.release.pages.comparison import differences_from_first, state_of
from weightsmith.release.pages.figures import columns_of, long_context_in_words, standing, trial_figures
from weightsmith.release.results.shelf import recommended_results

RESULT, OVER_BUDGET, TRIED, COMPARED = "result", "over budget", "tried", "compared"
OUTDATED = "outdated"


@dataclass(frozen=True)
class Entry:
    model: str
    """Empty for a compared file."""
    name: str
    kind: str
    state: str
    gate: Evaluation | None
    is_recommended: bool = False

    @property
    def is_usable(self) -> bool:
        """Whether it is a file that one could ship."""
        return self.kind != TRIED and self.state != OUTDATED and bool(self.gate and self.gate.passed)


def result_entry(model: str, target: str, gate: Evaluation, *, is_outdated: bool) -> Entry:
    """Returns the entry of a folder in results/."""
    return Entry(model, target, RESULT, OUTDATED if is_outdated else standing(gate), gate)


def all_entries(results: Iterable[Entry], missed: Iterable[OverBudget], comparison: Comparison | None) -> list[Entry]:
    """Returns the results with their sweeps, those that have missed a budget, and the compared files."""
    entries = [
        *results,
        *(Entry(each.model, each.target, OVER_BUDGET, OVER_BUDGET, each.evaluation) for each in missed),
    ]
    entries += [trial for each in entries if each.state != OUTDATED for trial in _trials(each)]
    chosen = {(name, each.name) for name in {each.model for each in entries} for each in recommended_results(name)}
    entries = [
        replace(each, is_recommended=each.kind == RESULT and (each.model, each.name) in chosen) for each in entries
    ]
    entries.sort(key=lambda each: (each.model, -_size(each)))
    ours = {str(result_folder(each.model, each.name)): each.gate for each in entries if each.is_usable}
    for file in comparison.files if comparison else ():
        gate, own = file.evaluation, ours.get(file.name)
        # One of our results needs no second row for the same figures.
        if not (gate and own and gate.passed and _headline(gate) == _headline(own)):
            entries.append(Entry("", file.name, COMPARED, state_of(file), gate, bool(file.recommended)))
    return entries


def _headline(gate: Evaluation) -> object:
    return basis_of(gate), [gate.quality.get(key) for key in ("size_bytes", "mean_kl", "task_score", "task_agreement")]


def _size(entry: Entry) -> float:
    return entry.gate.quality["size_bytes"] if entry.gate else 0


def _trials(entry: Entry) -> Iterator[Entry]:
    assert entry.gate
    for trial in entry.gate.sweep:
        if (size := trial.quality["size_bytes"]) != _size(entry):
            state = OVER_BUDGET if trial.missed_budgets else "within budget"
            yield Entry(entry.model, f"tried at {readable_size(size)}", TRIED, state, trial_figures(entry.gate, trial))


def overview(entries: list[Entry], comparison: Comparison | None) -> Json:
    """Returns what the template shows above the models' own sections."""
    models = list(dict.fromkeys(each.model for each in entries if each.model))
    return {
        "entries": entries,
        "keys": columns_of(each.gate for each in entries if each.gate),
        "names_models": len(models) > 1,
        "choices": [choice for name in models for choice in _choices(name, entries)],
        "charts": list(_charts(entries, names_models=len(models) > 1)),
        "has_sweep": any(each.gate and each.gate.sweep for each in entries),
        "comparison": _comparison(comparison) if comparison else None,
    }


def _choices(model: str, entries: list[Entry]) -> Iterator[Json]:
    gates = {each.name: each.gate for each in entries if each.model == model and each.kind == RESULT and each.gate}
    for choice in recommended_results(model):
        others = ((name, differences_in_words(gates[choice.name], gates[name])) for name in choice.among)
        lines = [f"{name} against it: {text}" for name, text in others if text and name != choice.name]
        yield {"name": str(result_folder(model, choice.name)), "reason": choice.reason, "differences": lines}


def _charts(entries: list[Entry], *, names_models: bool) -> Iterator[Json]:
    """Yields one if all files were scored on the same tasks, and else one for each source and text."""
    measured = [
        (each, each.gate) for each in entries if each.gate and each.state != OUTDATED and any(basis_of(each.gate))
    ]
    has_same_tasks = plots.have_same_tasks([gate for _, gate in measured])
    groups: dict[object, list[plots.Point]] = {}
    for entry, gate in measured:
        point = plots.Point(_label(entry, names_models), gate, entry.is_usable, entry.is_recommended)
        groups.setdefault(has_same_tasks or basis_of(gate)[0] or basis_of(gate), []).append(point)
    for points in groups.values():
        if plot := plots.trade_off(points):
            yield plot


def _label(entry: Entry, names_models: bool) -> str:
    if entry.kind == TRIED:
        return TRIED
    return f"{entry.model} {entry.name}" if names_models and entry.model else entry.name


def _comparison(comparison: Comparison) -> Json:
    files = comparison.files
    findings = [(each.name, each.error) for each in files if each.error]
    for name, gate in ((each.name, each.evaluation) for each in files if each.evaluation):
        remarks = [*gate.warnings, *gate.notes, long_context_in_words(gate)]
        findings += [(name, text) for text in remarks if text]
    return {
        "source": comparison.source,
        "choice": next((each for each in files if each.recommended), None),
        "differences": differences_from_first(comparison),
        "findings": findings,
        "rows": disagreements(comparison),
    }

"""results/report.html, .json and .csv, of all the results in the working folder."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import structs

from weightsmith.base.jsonfiles import Json, json_text
from weightsmith.host.files import PRIVATE, USUAL, drafts_for, load_record, save_text
from weightsmith.host.locations import COMPARISON, HANDOFF, RESULTS, result_folder, work
from weightsmith.host.ownership import report_paths
from weightsmith.host.store.answers import regressions_with_texts
from weightsmith.host.store.manifest import Manifest, find_manifest
from weightsmith.records.evaluation import EVALUATION, Evaluation
from weightsmith.records.handoff import HANDOFF_FILE, EnginePlan, HandoffRecord
from weightsmith.records.loss import SEVERE
from weightsmith.records.outcomes import Comparison
from weightsmith.records.provenance import PROVENANCE, Statement
from weightsmith.records.version import VERSION
from weightsmith.release.choosing.disagreements import disagreements
from weightsmith.release.pages import plots
from weightsmith.release.pages.card import source_label
from weightsmith.release.pages.figures import (
    COLUMNS,
    LEVELS,
    before_building,
    columns_of,
    figures,
    loss_in_words,
    remarks_on,
    speed_conditions,
)
from weightsmith.release.pages.overview import RESULT, Entry, all_entries, overview, result_entry
from weightsmith.release.pages.step_names import plain_name
from weightsmith.release.pages.templates import render
from weightsmith.release.results.origins import mixed_sources
from weightsmith.release.results.outdated import why_outdated
from weightsmith.release.results.over_budget import all_figures

REPORT_VERSION = 1
TASK_KEYS = ("task_score", "source_task_score", "task_agreement")
# New ones go last, for those who read the columns by their place.
ROW_KEYS = (
    *("model", "target", "passed", "level", "size_bytes", "mean_kl", "top1_agreement", "perplexity"),
    *("tokens_per_second", "hardware", "warnings", "loss", "bits_per_weight", "outdated", "calibrated"),
    *TASK_KEYS,
    *("quantized_source", "greedy_tokens"),
)
# A spreadsheet takes a cell that starts so for a formula.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class Result:
    model: str
    target: str
    gate: Evaluation
    source: str
    manifest: Manifest
    """Empty for a result that was not made in this folder."""
    outdated: str | None

    def row(self) -> Json:
        """Returns the result's entry in report.json and report.csv."""
        gate = self.gate
        named = {
            "model": self.model,
            "target": self.target,
            "passed": None if self.outdated else gate.passed,
            "level": gate.level,
            "calibrated": gate.calibrated,
            "quantized_source": gate.source.lossy,
            **{key: gate.quality.get(key) for key in TASK_KEYS},
        }
        hardware = gate.speed.get("hardware") if gate.speed else None
        row = (
            named
            | figures(gate)
            | {"hardware": hardware, "warnings": " ".join(gate.warnings), "outdated": self.outdated}
        )
        return {key: row[key] for key in ROW_KEYS}


@dataclass(frozen=True)
class HandedOff:
    """An engine that is yet to be built, with the figures of what it will be built from."""

    model: str
    target: str
    plan: EnginePlan
    gate: Evaluation
    outdated: str | None

    def row(self) -> Json:
        """Returns the entry in report.json of an engine that is still to be built on its device."""
        named = {"model": self.model, "target": self.target, "outdated": self.outdated}
        return named | structs.asdict(self.plan) | figures(self.gate) | {"warnings": " ".join(self.gate.warnings)}


@dataclass
class StepRow:
    title: str
    step: str
    seconds: float
    peak_memory_bytes: int
    cached: bool = True
    targets: list[str] = field(default_factory=list)


def write_report() -> None:
    """Writes report.html, .json and .csv on all that is in results/ and handoff/, also from earlier runs."""
    results = list(filter(None, map(_read_result, sorted(RESULTS.glob(f"[!.]*/[!.]*/{EVALUATION}")))))
    rows = [result.row() for result in results]
    handed = list(_read_handoffs())
    comparison = load_record(COMPARISON, Comparison)
    ours = (result_entry(each.model, each.target, each.gate, is_outdated=bool(each.outdated)) for each in results)
    entries = all_entries(ours, all_figures(), comparison)
    others = [_other_row(each) for each in entries if each.kind != RESULT]
    handoffs = [each.row() for each in handed]
    record = json_text({"format_version": REPORT_VERSION, "results": rows, "handoffs": handoffs, "others": others})
    drafts = drafts_for(RESULTS)
    quotes_tasks = any(result.gate.tasks and result.gate.tasks.regressions for result in results)
    mode = PRIVATE if quotes_tasks or (comparison and disagreements(comparison)) else USUAL
    save_text(report_paths()["html"], _page(results, handed, entries, comparison), drafts, mode=mode)
    for kind, text in (("json", record), ("csv", _table(rows))):
        save_text(report_paths()[kind], text, drafts)


def _other_row(entry: Entry) -> Json:
    """A compared file goes by the last part of its path, since the rest tells of the user's machine."""
    named = {"model": entry.model or None, "name": Path(entry.name).name, "kind": entry.kind, "state": entry.state}
    return named | (figures(entry.gate) if entry.gate else dict.fromkeys(COLUMNS))


def _read_result(path: Path) -> Result | None:
    model, target, gate = path.parents[1].name, path.parent.name, load_record(path, Evaluation)
    if gate is None:
        return None
    statement = load_record(path.with_name(PROVENANCE), Statement)
    uri = statement.predicate.build_definition.external_parameters.sources["source"] if statement else None
    manifest = find_manifest(Path(work(f"{target}/result", model))) or Manifest({})
    return Result(model, target, gate, source_label(uri), manifest, why_outdated(path.parent))


def _read_handoffs() -> Iterator[HandedOff]:
    for path in sorted(HANDOFF.glob(f"[!.]*/{HANDOFF_FILE}")):
        if record := load_record(path, HandoffRecord):
            name = path.parent.name
            for target in sorted(record.plans.keys() & record.evaluations.keys()):
                if not (result_folder(name, target) / EVALUATION).exists():
                    plan, gate = record.plans[target], before_building(record.evaluations[target])
                    yield HandedOff(name, target, plan, gate, why_outdated(path.parent))


def _table(rows: list[Json]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, ROW_KEYS)
    writer.writeheader()
    for row in rows:
        writer.writerow(
            {k: f"'{v}" if isinstance(v, str) and v.startswith(FORMULA_STARTS) else v for k, v in row.items()}
        )
    return text.getvalue()


def _page(results: list[Result], handed: list[HandedOff], entries: list[Entry], comparison: Comparison | None) -> str:
    models: dict[str, list[Result]] = {}
    for result in sorted(results, key=lambda result: (result.model, -result.gate.quality["size_bytes"])):
        models.setdefault(result.model, []).append(result)
    return render(
        "report",
        overview=overview(entries, comparison),
        alarms=[(name, text) for name, own in models.items() for text in _alarms(own)],
        models={name: _section(own, results) for name, own in models.items()},
        handed=handed,
        handed_keys=columns_of(each.gate for each in handed),
        columns=COLUMNS,
        levels=LEVELS,
        version=VERSION,
    )


def _section(results: list[Result], of_all_models: list[Result]) -> Json:
    gates = {result.target: result.gate for result in results}
    answers: dict[tuple[str, str], dict[str, list[str]]] = {}
    for target, gate in gates.items():
        for each in gate.answers:
            answers.setdefault((each.prompt, each.source), {}).setdefault(each.artifact, []).append(target)
    speeds = {speed_conditions(gate.speed) for gate in gates.values() if gate.speed}
    return {
        "results": results,
        "sources": sorted({result.source for result in results}),
        "calibrated": [(result, _plain_twin(result, of_all_models)) for result in results if result.gate.calibrated],
        "tasks": {target: gate.tasks for target, gate in gates.items() if gate.tasks},
        "regressions": {
            target: regressions_with_texts(results[0].model, target, gate.tasks)
            for target, gate in gates.items()
            if gate.tasks and gate.tasks.regressions
        },
        "benchmarks": [(target, score) for target, gate in gates.items() for score in gate.lm_eval],
        "hardware": sorted(speeds),
        "layers": plots.error_by_layer(gates),
        "answers": [
            {"prompt": prompt, "source": source, "others": [(t, *_parted(source, text)) for text, t in others.items()]}
            for (prompt, source), others in answers.items()
        ],
        "repairs": list({note.text: note for gate in gates.values() for note in gate.source.notes}.values()),
        "remarks": [(target, text) for target, gate in gates.items() for text in remarks_on(gate)],
        "steps": _step_rows(results),
    }


def _plain_twin(result: Result, others: list[Result]) -> Result | None:
    """Returns the same target without calibration. An equal source perplexity shows the same source and text."""
    perplexity = result.gate.quality.get("source_perplexity")
    plain = (other for other in others if other.target == result.target and not other.gate.calibrated)
    return next(
        (other for other in plain if perplexity and other.gate.quality.get("source_perplexity") == perplexity), None
    )


def _alarms(results: list[Result]) -> Iterator[str]:
    """Yields what nobody should miss, which so stands above the figures."""
    yield from filter(None, [mixed_sources(results[0].model)])
    if lossy := [result.target for result in results if result.gate.source.lossy and result.gate.loss]:
        yield (
            f"The source of {', '.join(lossy)} was quantised already. Such a file's figures show only what was lost "
            "since, so they can't be compared with those of a file that was made from the float model."
        )
    for result in results:
        if result.outdated:
            yield f"{result.target} is outdated. {result.outdated}"
        if result.gate.loss == SEVERE:
            yield f"{result.target}: {loss_in_words(result.gate)}"


def _step_rows(results: list[Result]) -> list[StepRow]:
    """Returns a row for each step, first those that most targets share."""
    rows: dict[str, StepRow] = {}
    for result in results:
        for step in result.manifest.steps:
            row = rows.setdefault(
                step.key, StepRow(plain_name(step.step), step.step, step.seconds, step.peak_memory_bytes)
            )
            row.targets.append(result.target)
            if step.run and step.run == result.manifest.run:
                row.cached = False
    return sorted(rows.values(), key=lambda row: -len(row.targets))


def _parted(source: str, text: str) -> tuple[str, str]:
    """Returns the words that an answer shares with the source's, and the rest."""
    pairs = enumerate(zip(source, text, strict=False))
    first = next((index for index, (wanted, given) in pairs if wanted != given), min(len(source), len(text)))
    cut = len(text) if first == len(text) else text.rfind(" ", 0, first + 1) + 1
    return text[:cut], text[cut:]

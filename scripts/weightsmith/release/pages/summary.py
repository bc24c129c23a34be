"""The table and the count with which a run ends."""

from collections.abc import Collection, Mapping

from weightsmith.base.errors import listing, printable
from weightsmith.host.config.flags import with_flags
from weightsmith.host.files import load_record
from weightsmith.host.locations import HANDOFF, REPORT_STEMS, result_folder
from weightsmith.host.ownership import report_paths
from weightsmith.host.snakemake.ledger import Event
from weightsmith.host.store.answers import answers_path, regressions_with_texts
from weightsmith.records.evaluation import Evaluation
from weightsmith.records.handoff import HANDOFF_FILE, HandoffRecord
from weightsmith.records.loss import SEVERE_WARNING
from weightsmith.records.scores import Regression
from weightsmith.records.speed import Speed
from weightsmith.release.pages.figures import long_context_in_words, scores_in_words, standing, trial_figures
from weightsmith.release.pages.handoff_readme import COMMANDS
from weightsmith.release.pages.terminal import MOST_ROWS_SHOWN, doubtful_speeds, quoted, steps_in_words, table
from weightsmith.release.results.origins import mixed_sources
from weightsmith.release.results.over_budget import figures_path, read_figures
from weightsmith.release.results.shelf import figures_of, recommended_results

HOW_TO_FINISH = f"""\
deferred: this engine can only be built on its Jetson. All that is portable is in {HANDOFF}/.
  Copy that folder into a clone of Weightsmith on the Jetson, and run there:
    {COMMANDS[0]}
    {COMMANDS[1]}"""


def summary(
    made: Mapping[tuple[str, str], bool],
    deferred: Collection[tuple[str, str]],
    events: list[Event],
    started_at: str = "",
    cross_built: Collection[tuple[str, str]] = (),
) -> str:
    """Returns the table of results that a run ends with, and the warnings and notes below it."""
    rows: list[tuple[str, str, Evaluation | None]] = []
    scores: list[str] = []
    remarks: list[str] = []
    speeds: dict[str, Speed] = {}
    for (name, target), is_current in made.items():
        is_deferred = (name, target) in deferred
        gate = figures_of(name, target, is_deferred=is_deferred) if is_current else read_figures(name, target)
        rows.append((str(result_folder(name, target)), _state(gate, is_deferred=is_deferred), gate))
        if not is_current and figures_of(name, target):
            remarks.append(f"note: {name} {target}: the earlier result is kept, marked as outdated.")
        if gate is None:
            continue
        scores += [*_sweep(name, target, gate), *_scores(name, target, gate)]
        if not is_current:
            remarks.append(f"note: {name} {target}: {figures_path(name, target)} has its figures.")
        elif is_deferred:
            remarks += _on_handoff(name, target)
        else:
            remarks += _on_result(name, target, gate)
            speeds |= {f"{name} {target}": gate.speed} if gate.speed else {}
    remarks += doubtful_speeds(speeds, started_at)
    remarks += [f"warning: {mixed}" for mixed in map(mixed_sources, dict.fromkeys(name for name, _ in made)) if mixed]
    remarks += [
        f"note: {path.with_stem(REPORT_STEMS[0])} is not Weightsmith's, so the report is {path}."
        for path in report_paths().values()
        if path.stem != REPORT_STEMS[0]
    ]
    remarks += [f"warning: {event.message}" for event in events if event.status == "warning"]
    # Last, where they are not overlooked.
    remarks.sort(key=lambda remark: SEVERE_WARNING in remark)
    failures = {event.message: event.label for event in events if event.status == "failed"}
    errors = [f"error: {label}: {with_flags(message)}" for message, label in failures.items()]
    if any(made[pair] for pair in deferred):
        remarks.append(HOW_TO_FINISH)
    remarks += [
        _how_to_ship(name, target)
        for (name, target), is_made in made.items()
        if is_made and (name, target) in cross_built
    ]
    choices = [
        f"recommended: {result_folder(name, each.name)}, of {listing(each.among, MOST_ROWS_SHOWN)}. {each.reason}"
        for name in dict.fromkeys(name for name, _ in made)
        for each in recommended_results(name)
    ]
    results = [table(("result", "gate"), rows)] if rows else []
    return "\n".join(["", *results, *scores, *choices, *dict.fromkeys(remarks), steps_in_words(events), *errors])


def _how_to_ship(name: str, target: str) -> str:
    return f"next: `weightsmith bundle {result_folder(name, target)} {name}.tar` packs it for its boards."


def _state(gate: Evaluation | None, *, is_deferred: bool) -> str:
    if gate is None:
        return "not built"
    if gate.missed_budgets:
        return "over budget"
    if is_deferred:
        return "deferred"
    return f"passed ({gate.level})" if gate.passed else standing(gate)


def _on_result(name: str, target: str, gate: Evaluation) -> list[str]:
    return [
        *(f"warning: {name}: {warning}" for warning in gate.warnings),
        *(f"note: {name} {target}: {note}" for note in (*gate.notes, long_context_in_words(gate)) if note),
        *_on_quantized_source(name, gate),
        *(f"{note.kind}: {name}: {note.text}" for note in gate.source.notes),
    ]


def _sweep(name: str, target: str, gate: Evaluation) -> list[str]:
    """Returns a table of the sizes that `--fit smallest` has tried, in their order."""
    rows = [
        (f"try {number}", ", ".join(trial.missed_budgets) or "none", trial_figures(gate, trial))
        for number, trial in enumerate(gate.sweep, 1)
    ]
    return (
        ["", f"The sizes that were tried for {name} {target}:", table(("", "missed budgets"), rows), ""] if rows else []
    )


def _on_handoff(name: str, target: str) -> list[str]:
    handoff = load_record(HANDOFF / name / HANDOFF_FILE, HandoffRecord)
    if handoff is None or target not in handoff.plans:
        return []
    plan, gate = handoff.plans[target], handoff.evaluations[target]
    notes = [f"{plan.in_words()} The figures above are those of {plan.built_from}.", *gate.notes]
    return [
        *(f"warning: {name}: {each}" for each in gate.warnings),
        *_on_quantized_source(name, gate),
        *(f"note: {name} {target}: {each}" for each in notes),
    ]


def _on_quantized_source(name: str, gate: Evaluation) -> list[str]:
    note = (
        f"note: {name}: its source was quantised already, so its figures show only what was lost since. Build from "
        "the float model to measure the whole loss."
    )
    return [note] if gate.source.lossy and gate.loss else []


def _scores(name: str, target: str, record: Evaluation) -> list[str]:
    lines = [f"score: {name} {target}: {printable(text)}" for text in scores_in_words(record)]
    regressions = regressions_with_texts(name, target, record.tasks) if record.tasks else []
    listed = [f"  {_regression_in_words(each)}" for each in regressions[:MOST_ROWS_SHOWN]]
    if len(regressions) > MOST_ROWS_SHOWN:
        listed.append(f"  The report has all {len(regressions)} regressions.")
    if record.tasks and answers_path(name, target).exists():
        listed.append(f"  {answers_path(name, target)} has every row's answers.")
    return [*lines[:1], *listed, *lines[1:]]


def _regression_in_words(row: Regression) -> str:
    if "prompt" not in row:
        return f"Row {row['row']} is a regression."
    expected = row.get("expected")
    wanted = f"{quoted(expected)} is expected" if expected else f"the source answers {quoted(row['source'])}"
    return f"Row {row['row']}, {quoted(row['prompt'])}: it answers {quoted(row['artifact'])}, where {wanted}."

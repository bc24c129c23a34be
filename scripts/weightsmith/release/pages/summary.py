"""The table and the count with which a run ends."""

from collections import Counter
from collections.abc import Collection, Mapping

from tabulate import tabulate

from weightsmith.base.errors import printable
from weightsmith.host.config.flags import with_flags
from weightsmith.host.files import load_record
from weightsmith.host.locations import HANDOFF, REPORT_STEMS, result_folder
from weightsmith.host.ownership import report_paths
from weightsmith.host.snakemake.ledger import Event
from weightsmith.host.store.answers import answers_path, regressions_with_texts
from weightsmith.records.evaluation import EVALUATION, Evaluation
from weightsmith.records.handoff import HANDOFF_FILE, HandoffRecord
from weightsmith.records.loss import SEVERE_WARNING
from weightsmith.records.scores import Regression
from weightsmith.records.speed import Speed
from weightsmith.release.pages.figures import (
    COLUMNS,
    before_building,
    scores_in_words,
    shown_figures,
    speed_conditions,
    standing,
    was_crowded,
)
from weightsmith.release.pages.handoff_readme import COMMANDS
from weightsmith.release.results.origins import mixed_sources

HEADERS = ("result", "gate", *(column.title for column in COLUMNS.values()))
MOST_REGRESSIONS, LONGEST_QUOTE = 10, 60
HOW_TO_FINISH = f"""\
deferred: an engine can only be built on its Jetson, so none was built here. All that is portable is in {HANDOFF}/.
  Copy that folder into a clone of Weightsmith on the Jetson, and run there:
    {COMMANDS[0]}
    {COMMANDS[1]}"""


def summary(
    made: Mapping[tuple[str, str], bool],
    deferred: Collection[tuple[str, str]],
    events: list[Event],
    started_at: str = "",
) -> str:
    """Returns the table of results that a run ends with, and the warnings and notes below it."""
    rows, scores, remarks, speeds = [], [], [], {}
    for (name, target), is_current in made.items():
        folder = result_folder(name, target)
        record = load_record(folder / EVALUATION, Evaluation)
        if is_current and (name, target) in deferred:
            handoff = load_record(HANDOFF / name / HANDOFF_FILE, HandoffRecord)
            handed = handoff.evaluations.get(target) if handoff else None
            rows.append([str(folder), "deferred", *(shown_figures(before_building(handed)).values() if handed else ())])
            scores += _scores(name, target, handed) if handed else []
            remarks += _on_handoff(name, target, handoff) if handoff else []
        elif is_current and record:
            rows.append([str(folder), *_figures(record)])
            scores += _scores(name, target, record)
            remarks += [f"warning: {name}: {warning}" for warning in record.warnings]
            remarks += [f"note: {name} {target}: {note}" for note in record.notes]
            remarks += _on_quantized_source(name, record)
            if record.speed:
                speeds[f"{name} {target}"] = record.speed
            remarks += [f"{note.kind}: {name}: {note.text}" for note in record.source.notes]
        else:
            rows.append(
                [str(folder), "not built; the earlier result is kept, marked as outdated" if record else "not built"]
            )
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
    counts = Counter(event.status for event in events)
    table = tabulate([row + [""] * (len(HEADERS) - len(row)) for row in rows], HEADERS, disable_numparse=True)
    steps = f"steps: {counts['ran']} ran, {counts['cached']} cached"
    return "\n".join(["", *([table] if rows else []), *scores, *dict.fromkeys(remarks), steps, *errors])


def doubtful_speeds(speeds: Mapping[str, Speed], started_at: str) -> list[str]:
    """Returns a note on each speed that this run did not measure, or not on an idle machine."""
    results: dict[str, list[str]] = {}
    for result, speed in speeds.items():
        is_earlier = speed.get("measured_at", "") < started_at
        if is_earlier or was_crowded(speed):
            results.setdefault(("in an earlier run, " if is_earlier else "") + speed_conditions(speed), []).append(
                result
            )
    return [f"note: the speed of {', '.join(names)} was measured {when}." for when, names in results.items()]


def _on_handoff(name: str, target: str, handoff: HandoffRecord) -> list[str]:
    if target not in handoff.plans:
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
    listed = [f"  {_regression_in_words(each)}" for each in regressions[:MOST_REGRESSIONS]]
    if len(regressions) > MOST_REGRESSIONS:
        listed.append(f"  The report has all {len(regressions)} regressions.")
    if record.tasks and answers_path(name, target).exists():
        listed.append(f"  {answers_path(name, target)} has every row's answers.")
    return [*lines[:1], *listed, *lines[1:]]


def _regression_in_words(row: Regression) -> str:
    if "prompt" not in row:
        return f"Row {row['row']} is a regression."
    expected = row.get("expected")
    wanted = f"{_quoted(expected)} is expected" if expected else f"the source answers {_quoted(row['source'])}"
    return f"Row {row['row']}, {_quoted(row['prompt'])}: it answers {_quoted(row['artifact'])}, where {wanted}."


def _quoted(text: str) -> str:
    text = " ".join(text.split())
    return f'"{printable(text[:LONGEST_QUOTE])}{"…" if len(text) > LONGEST_QUOTE else ""}"'


def _figures(record: Evaluation) -> list[str]:
    return [f"passed ({record.level})" if record.passed else standing(record), *shown_figures(record).values()]

"""The table and the count with which a run ends."""

from collections import Counter
from collections.abc import Collection, Mapping

from tabulate import tabulate

from weightsmith.host.files import load_record
from weightsmith.host.locations import HANDOFF
from weightsmith.host.snakemake.ledger import Event
from weightsmith.records.evaluation import EVALUATION, Evaluation
from weightsmith.release.figures import COLUMNS, shown_figures, standing
from weightsmith.release.result import result_folder

HEADERS = ("result", "gate", *(column.title for column in COLUMNS.values()))
HOW_TO_FINISH = f"""\
deferred: an engine can only be built on its Jetson, so none was built here. All that is portable is in {HANDOFF}/.
  Copy that folder into a clone of Weightsmith on the Jetson, and run there:
    uv run snakemake images --profile jetson --config handoff={HANDOFF}      # once, online
    uv run --offline snakemake --profile jetson --config handoff={HANDOFF}"""


def summary(made: Mapping[tuple[str, str], bool], deferred: Collection[tuple[str, str]], events: list[Event]) -> str:
    rows, remarks = [], []
    for (name, target), is_current in made.items():
        folder = result_folder(name, target)
        record = load_record(folder / EVALUATION, Evaluation)
        if is_current and (name, target) in deferred:
            rows.append([str(folder), "deferred"])
        elif is_current and record:
            rows.append([str(folder), *_figures(record)])
            remarks += [f"warning: {name}: {warning}" for warning in record.warnings]
            remarks += [f"note: {name} {target}: {note}" for note in record.notes]
            remarks += [f"{note.kind}: {name}: {note.text}" for note in record.source.notes]
        else:
            rows.append([str(folder), "not built; the earlier result is kept" if record else "not built"])
    remarks += [f"warning: {event.message}" for event in events if event.status == "warning"]
    failures = {event.message: event.label for event in events if event.status == "failed"}
    remarks += [f"error: {label}: {message}" for message, label in failures.items()]
    if any(made[pair] for pair in deferred):
        remarks.append(HOW_TO_FINISH)
    counts = Counter(event.status for event in events)
    table = tabulate([row + [""] * (len(HEADERS) - len(row)) for row in rows], HEADERS, disable_numparse=True)
    return "\n".join(["", table, *dict.fromkeys(remarks), f"steps: {counts['ran']} ran, {counts['cached']} cached"])


def _figures(record: Evaluation) -> list[str]:
    return [f"passed ({record.level})" if record.passed else standing(record), *shown_figures(record).values()]

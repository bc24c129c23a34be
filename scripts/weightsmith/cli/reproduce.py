"""`weightsmith reproduce`: rebuilds artifacts from their records, and says whether the same came out."""

import itertools
import os
import shutil
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

from weightsmith.errors import UserError, printable
from weightsmith.host.files import mutex, scratch_folder
from weightsmith.host.locations import WORK, cache_folder, work
from weightsmith.host.snakemake.invocation import run_workflow
from weightsmith.host.store import shared, store
from weightsmith.host.store.access import run_in_cache
from weightsmith.jsonfiles import Json, parse_json
from weightsmith.records.version import VERSION, commit
from weightsmith.release.comparison import DIFFERS, Outcome, compare
from weightsmith.release.destinations import destination
from weightsmith.release.rebuild_config import known_options, model_settings
from weightsmith.release.record import Record, parse_record, read_record
from weightsmith.release.result import result_folder

FOLDER = Path("reproduced")


def run(arguments: Namespace) -> int:
    records = dict(enumerate(map(_load, arguments.records)))
    with (
        run_in_cache(),
        mutex(FOLDER / ".lock", waiting=f"Waiting for another run in {FOLDER}."),
        # An empty store, so that every step has to run. The images are kept.
        scratch_folder(cache_folder() / "tmp") as empty,
    ):
        os.environ.update({"WEIGHTSMITH_CACHE": str(cache_folder()), store.PRIVATE_STORE_VARIABLE: str(empty)})
        os.environ.pop(shared.ADDRESS_VARIABLE, None)
        names: dict[int, str] = {}
        outcomes = _rebuild(records, names, arguments, evaluated=False)
        undecided = [number for number, each in outcomes.items() if isinstance(each, Outcome) and each.needs_gate]
        outcomes |= _rebuild({number: records[number] for number in undecided}, names, arguments, evaluated=True)
    for number, record in records.items():
        _tell(record, outcomes[number])
    return int(any(isinstance(outcome, str) or outcome.verdict == DIFFERS for outcome in outcomes.values()))


def _load(address: str) -> Record:
    if "://" not in address:
        return read_record(Path(address).expanduser())
    return parse_record(parse_json(destination(address).read_provenance(), address), address)


def _rebuild(
    records: Mapping[int, Record], names: dict[int, str], arguments: Namespace, *, evaluated: bool
) -> dict[int, Outcome | str]:
    """A text stands for a rebuild that did not come about. `names` keeps each record's model between calls."""
    outcomes: dict[int, Outcome | str] = {}
    models: Json = {}
    targets = {}
    for number, record in records.items():
        try:
            settings = model_settings(record, arguments.source, evaluated=evaluated)
        except UserError as error:
            outcomes[number] = str(error)
            continue
        others = (f"{record.name[:90]}-{count}" for count in itertools.count(2))
        candidates = itertools.chain([names.get(number, record.name)], others)
        names[number] = next(name for name in candidates if _join(models, name, settings))
        targets[number] = settings["targets"][0]
    if models:
        shutil.rmtree(FOLDER / WORK / "models", ignore_errors=True)
        if run_workflow({"models": models}, arguments.profile, arguments.snakemake_flags, FOLDER) > 128:
            raise KeyboardInterrupt
    for number, target in targets.items():
        if (FOLDER / work(f"{target}/result", names[number])).exists():
            outcomes[number] = compare(records[number], read_record(FOLDER / result_folder(names[number], target)))
        else:
            outcomes[number] = "The run above says why."
    return outcomes


def _join(models: Json, name: str, settings: Json) -> bool:
    """Adds a record to the model of this name, unless they contradict each other."""
    model = models.setdefault(name, settings)
    options = model["options"] | settings["options"]
    if model["source"] != settings["source"] or options != settings["options"] | model["options"]:
        return False
    models[name] = settings | {"targets": [*model["targets"], *settings["targets"]], "options": options}
    return True


def _tell(record: Record, outcome: Outcome | str) -> None:
    lines = [f"{record.name} {record.target}, from {record.origin}"]
    if isinstance(outcome, str):
        lines += ["verdict: not rebuilt", *(f"  {line}" for line in outcome.splitlines())]
    else:
        lines += [f"verdict: {outcome.verdict}", *filter(str.strip, [f"  {outcome.reason}"])]
    if dropped := known_options(record)[1]:
        lines.append(f"  These options of the record were left out: {', '.join(dropped)}.")
    if (record.version, record.commit) != (VERSION, commit()):
        recorded = f"{record.version}, commit {record.commit}" if record.commit else record.version
        lines.append(
            f"  This is Weightsmith {VERSION}. For the recorded code and images, install Weightsmith {recorded}."
        )
    print("", *map(printable, lines), sep="\n")

"""Runs the workflow for `reproduce`: on records, or with somebody's files in the place of a rebuilt artifact."""

import itertools
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import structs

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.host.config.pins import PINS_FILE
from weightsmith.host.config.targets import TARGETS
from weightsmith.host.files import load_record, scratch_folder
from weightsmith.host.locations import FAILURES, REPRODUCED, WORK, cache_folder, result_folder, work
from weightsmith.host.snakemake.invocation import run_workflow
from weightsmith.host.store import store
from weightsmith.release.reproduce.rebuild_config import model_settings
from weightsmith.release.results.record import Record, read_record
from weightsmith.targets.format import Target

Rebuilt = Record | str
"""A text says why a rebuild did not come about."""


@dataclass(frozen=True)
class Rebuilder:
    """Its caller has made the store a private and empty one."""

    local: Sequence[Path]
    profile: str | None
    flags: Sequence[str]
    names: dict[int, str] = field(default_factory=dict)
    """Keeps each record's model between runs."""

    def rebuild(self, records: Mapping[int, Record], *, evaluated: bool) -> dict[int, Rebuilt]:
        rebuilt: dict[int, Rebuilt] = {}
        models: Json = {}
        targets = {}
        for number, record in records.items():
            try:
                settings = model_settings(record, self.local, evaluated=evaluated)
            except UserError as error:
                rebuilt[number] = str(error)
                continue
            others = (f"{record.name[:90]}-{count}" for count in itertools.count(2))
            candidates = itertools.chain([self.names.get(number, record.name)], others)
            self.names[number] = next(name for name in candidates if _join(models, name, settings))
            targets[number] = settings["targets"][0]
        if models:
            self._run({"models": models}, REPRODUCED)
        return rebuilt | {number: _result(REPRODUCED, self.names[number], target) for number, target in targets.items()}

    def measure(self, record: Record, folder: Path, rebuilt: Record) -> Rebuilt:
        """Puts the files in `folder` through the gate, as if the rebuild had given them."""
        settings = model_settings(record, self.local, evaluated=True)
        # An engine can hold machine code.
        isolation = "preferred" if isinstance(TARGETS[rebuilt.target], Target) else "required"
        with _standing_in(record, folder, rebuilt), scratch_folder(cache_folder() / "tmp") as scratch:
            if (REPRODUCED / PINS_FILE).exists():
                shutil.copy(REPRODUCED / PINS_FILE, scratch)
            print(f"\nMeasuring the files of {record.origin}:", flush=True)
            self._run({"isolation": isolation, "models": {record.name: settings}}, scratch)
            measured = _result(scratch, record.name, settings["targets"][0])
        if isinstance(measured, Record) and sorted(measured.files.values()) != sorted(record.files.values()):
            return "The run built its own files, and so did not measure these. Run again without forcing any job."
        return measured

    def _run(self, config: Json, folder: Path) -> None:
        shutil.rmtree(folder / WORK / "models", ignore_errors=True)
        (folder / FAILURES).unlink(missing_ok=True)
        if run_workflow(config, self.profile, self.flags, folder) > 128:
            raise KeyboardInterrupt


def _join(models: Json, name: str, settings: Json) -> bool:
    """Adds a record to the model of this name, unless they contradict each other."""
    model = models.setdefault(name, settings)
    options = model["options"] | settings["options"]
    if model["source"] != settings["source"] or options != settings["options"] | model["options"]:
        return False
    models[name] = settings | {"targets": [*model["targets"], *settings["targets"]], "options": options}
    return True


def _result(folder: Path, name: str, target: str) -> Rebuilt:
    if (folder / work(f"{target}/result", name)).exists():
        return read_record(folder / result_folder(name, target))
    return (load_record(folder / FAILURES, dict[str, str]) or {}).get(f"{name}/{target}", "The run above says why.")


@contextmanager
def _standing_in(record: Record, folder: Path, rebuilt: Record) -> Iterator[None]:
    """Meanwhile the private store says that the step which made the artifact has given these files."""
    key = next(step.key for step in rebuilt.steps if sorted(step.outputs.values()) == sorted(rebuilt.files.values()))
    stored, target = store.find_step(key), TARGETS[rebuilt.target]
    assert stored is not None
    own_names = {name: name for name in stored.outputs}
    if isinstance(target, Target) and target.format.name_files:
        own_names = target.format.name_files(own_names, record.name, target.kind)
    if own_names.keys() != record.files.keys():
        raise UserError(f"Its files are not those of a rebuild, which has {', '.join(own_names)}.")
    with scratch_folder(cache_folder() / "tmp") as scratch:
        copies = {
            own: shutil.copyfile(folder / name, scratch / str(n)) for n, (name, own) in enumerate(own_names.items())
        }
        store.save_step(structs.replace(stored, outputs={own: store.add_blob(copy) for own, copy in copies.items()}))
    try:
        yield
    finally:
        store.save_step(stored)

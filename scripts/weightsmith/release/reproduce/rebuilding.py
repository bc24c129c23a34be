"""Runs the workflow for `reproduce`: on records, or with somebody's files in the place of a rebuilt artifact."""

import itertools
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.host.config.pins import PINS_FILE
from weightsmith.host.config.targets import target_named
from weightsmith.host.files import load_record, scratch_folder
from weightsmith.host.locations import FAILURES, REPRODUCED, WORK, cache_folder, result_folder, work
from weightsmith.host.plan.given import assessment_path
from weightsmith.host.snakemake.invocation import run_workflow
from weightsmith.records.evaluation import Evaluation
from weightsmith.records.provenance import GateClaim
from weightsmith.release.reproduce.rebuild_config import model_settings
from weightsmith.release.results.record import Record, read_record
from weightsmith.targets.format import Target

Rebuilt = Record | str
"""A text says why a rebuild did not come about."""
Gated = GateClaim | str
"""A text says why the gate was not passed."""
SEE_ABOVE = "The run above says why."


@dataclass(frozen=True)
class Rebuilder:
    """Its caller has made the store a private and empty one."""

    local: Sequence[Path]
    profile: str | None
    flags: Sequence[str]
    names: dict[int, str] = field(default_factory=dict)
    """Keeps each record's model between runs."""

    def rebuild(self, records: Mapping[int, Record], *, evaluated: bool) -> dict[int, Rebuilt]:
        """Builds the records in one run of today's code, with the gate only if `evaluated`."""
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

    def measure(self, record: Record, folder: Path, rebuilt: Record, *, verify: bool = True) -> Gated:
        """Puts the record's files in `folder` through the gate, or without `verify` only measures them.

        They must have the names of the files of `rebuilt`, so that none goes unchecked.
        """
        settings = model_settings(record, self.local, evaluated=True)
        files = {own: str((folder / name).absolute()) for name, own in _own_names(record, rebuilt).items()}
        settings["given"] = {"files": files, "verify": verify}
        # An engine can hold machine code.
        isolation = "preferred" if isinstance(target_named(rebuilt.target), Target) else "required"
        with scratch_folder(cache_folder() / "tmp") as scratch:
            if (REPRODUCED / PINS_FILE).exists():
                shutil.copy(REPRODUCED / PINS_FILE, scratch)
            print(f"\nMeasuring the files of {record.origin}:", flush=True)
            wanted = assessment_path(record.name)
            self._run({"isolation": isolation, "models": {record.name: settings}}, scratch, wanted)
            if gate := load_record(scratch / wanted, Evaluation):
                return GateClaim(gate.passed, gate.level, gate.quality, gate.source.lossy)
            return next(iter(_failures(scratch).values()), SEE_ABOVE)

    def _run(self, config: Json, folder: Path, *wanted: str) -> None:
        shutil.rmtree(folder / WORK / "models", ignore_errors=True)
        (folder / FAILURES).unlink(missing_ok=True)
        if run_workflow(config, self.profile, self.flags, folder, wanted) > 128:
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
    return _failures(folder).get(f"{name}/{target}", SEE_ABOVE)


def _failures(folder: Path) -> dict[str, str]:
    return load_record(folder / FAILURES, dict[str, str]) or {}


def _own_names(record: Record, rebuilt: Record) -> dict[str, str]:
    """Returns the name that steps know each of the record's files by. Only the rebuild is trusted to tell."""
    made = next(step for step in rebuilt.steps if sorted(step.outputs.values()) == sorted(rebuilt.files.values()))
    names, target = {name: name for name in made.outputs}, target_named(rebuilt.target)
    if isinstance(target, Target) and target.format.name_files:
        names = target.format.name_files(names, record.name, target.label)
    if names.keys() != record.files.keys():
        raise UserError(f"Its files are not those of a rebuild, which has {', '.join(names)}.")
    return names

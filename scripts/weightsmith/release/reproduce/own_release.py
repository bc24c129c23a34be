"""Rebuilds records with the release that made them, so that today's code needs none of its methods.

That release runs its own `reproduce`, with its own packages and a cache of its own. Only its files and their record
are taken from it: its verdict is not read.
"""

import copy
import os
import re
import shutil
import sys
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json, write_json
from weightsmith.host.config.options import ADDRESS_OPTIONS
from weightsmith.host.files import scratch_folder
from weightsmith.host.images.images import images_folder, recorded_digest
from weightsmith.host.images.packages import packages_folder, run_uv_pip
from weightsmith.host.images.tools import tools_folder
from weightsmith.host.locations import REPRODUCED, RESULTS, cache_folder
from weightsmith.host.programs import guarded, run_program
from weightsmith.host.store import store
from weightsmith.host.store.promises import promise
from weightsmith.records.codec import is_plain_name
from weightsmith.records.provenance import PROVENANCE
from weightsmith.release.reproduce.history import History, HistoryMissing
from weightsmith.release.reproduce.rebuild_config import remote_address
from weightsmith.release.results.record import Record, read_record

MODEL_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,89}")
RECIPE = re.compile(r"[0-9a-f]{64}")
# The first would load today's code, and the second compile Snakemake anew in every job.
UNSET_VARIABLES = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE", store.PRIVATE_STORE_VARIABLE)


@dataclass(frozen=True)
class OwnRebuild:
    """What a record's own release has made."""

    record: Record
    folder: Path


@dataclass(frozen=True)
class OwnReleases:
    history: History
    local: Sequence[Path]
    profile: str | None
    flags: Sequence[str]

    def rebuild(self, records: Mapping[int, Record]) -> dict[int, OwnRebuild | str]:
        """Rebuilds the records in one run for each commit. A text says why a rebuild did not come about."""
        rebuilt: dict[int, OwnRebuild | str] = {}
        for commit in dict.fromkeys(record.commit for record in records.values()):
            own = {number: record for number, record in records.items() if record.commit == commit}
            # Private, since it holds links to the sources, and any secret in their addresses.
            with scratch_folder(cache_folder() / "tmp", private=True) as scratch:
                try:
                    self.history.check_out(commit, scratch / "code")
                    rebuilt |= self._run(str(commit)[:7], own, scratch)
                except HistoryMissing as error:
                    rebuilt |= {number: self._by_hand(record, error) for number, record in own.items()}
                except (UserError, OSError) as error:
                    rebuilt |= dict.fromkeys(own, f"Its own release was not run. {error}")
        return rebuilt

    def _by_hand(self, record: Record, reason: HistoryMissing) -> str:
        commands = self.history.commands(str(record.commit), [record.origin, *self._source_flags(self.local)])
        lines = [f"Its own release was not run. {reason}", "To run that release yourself:"]
        return "\n".join([*lines, *(f"  {command}" for command in commands)])

    @staticmethod
    def _source_flags(paths: Sequence[Path]) -> list[str]:
        return [f"--source={path.absolute()}" for path in paths]

    def _run(self, label: str, records: Mapping[int, Record], scratch: Path) -> dict[int, OwnRebuild | str]:
        kept, names = REPRODUCED / label, _distinct_names(records)
        shutil.rmtree(kept, ignore_errors=True)
        kept.mkdir(parents=True)
        log = kept.with_suffix(".log")
        print(f"\nRebuilding with Weightsmith's commit {label}. Its output goes to {log}.", flush=True)
        command = [*_install(scratch / "code", scratch / "venv"), "reproduce"]
        for number, record in records.items():
            write_json(scratch / f"{number}.json", _to_rebuild(record, names[number]))
            command.append(f"{number}.json")
        command += self._source_flags([*self.local, *_lend_downloads(records, scratch / "sources")])
        if self.profile:
            folder = Path(self.profile).absolute()
            command.append(f"--profile={folder if folder.exists() else self.profile}")
        command += ["--", *self.flags] if self.flags else []
        _lend_cache(records, scratch / "cache")
        environment = {name: value for name, value in os.environ.items() if name not in UNSET_VARIABLES}
        environment |= {"PYTHONPATH": str(scratch / "code/scripts"), "WEIGHTSMITH_CACHE": str(scratch / "cache")}
        with log.open("w", buffering=1, encoding="utf-8") as file, guarded(command, environment, scratch) as process:
            file.writelines(process.stdout or ())
        _keep_new_images(scratch / "cache/images")
        rebuilt: dict[int, OwnRebuild | str] = {}
        for number, name in names.items():
            if made := next((scratch / REPRODUCED / RESULTS / name).glob(f"*/{PROVENANCE}"), None):
                folder = Path(shutil.move(made.parent.parent, kept / name), made.parent.name)
                rebuilt[number] = OwnRebuild(read_record(folder), folder)
            else:
                rebuilt[number] = f"Its own release could not rebuild it. {log} says why."
        return rebuilt


def _install(code: Path, venv: Path) -> list[str]:
    """Installs the packages that a release pins, and returns the command that starts it."""
    try:
        project = tomllib.loads((code / "pyproject.toml").read_text())["project"]
        module, _, function = project["scripts"]["weightsmith"].partition(":")
    except (OSError, KeyError):
        raise UserError("Its commit is from before the `weightsmith` command.") from None
    run_program([sys.executable, "-m", "venv", "--without-pip", venv], "Python can't make an environment for it.")
    if pins := project.get("dependencies"):
        run_uv_pip(["install", "--prefix", venv, *pins], "Its packages can't be installed.")
    return [str(venv / "bin/python"), "-c", f"import sys, {module}; sys.exit({module}.{function}())"]


def _distinct_names(records: Mapping[int, Record]) -> dict[int, str]:
    """Returns a model's name for each record, by which its result is found afterwards."""
    names: dict[int, str] = {}
    for number, record in records.items():
        name = record.name if MODEL_NAME.fullmatch(record.name) else "model"
        candidates = (name if count == 1 else f"{name}-{count}" for count in range(1, len(records) + 1))
        names[number] = next(each for each in candidates if each not in names.values())
    return names


def _to_rebuild(record: Record, name: str) -> Json:
    """Returns the record less what names a local file or an image, and less its figures, which would start the gate."""
    statement = copy.deepcopy(record.statement)
    asked = statement["predicate"]["buildDefinition"]["externalParameters"]
    asked |= {"name": name, "sources": {role: remote_address(record, role) for role in record.sources}}
    for block, key in ADDRESS_OPTIONS.values():
        asked["options"].get(block, {}).pop(key, None)
    for file in statement["predicate"]["runDetails"]["byproducts"]:
        if claim := file.get("annotations"):
            claim["quality"] = {"size_bytes": record.gate.quality.get("size_bytes", 0)}
    return statement


def _lend_downloads(records: Mapping[int, Record], parent: Path) -> list[Path]:
    """Returns a folder for each source that today's rebuild has downloaded, to be offered as a local copy."""
    sources = {frozenset(each.files_of(role).items()) for each in records.values() for role in ("source", "base")}
    stored = [files for files in sources if files and all(is_plain_name(n) and store.has_blob(d) for n, d in files)]
    for number, files in enumerate(stored):
        for name, digest in files:
            (parent / str(number) / name).parent.mkdir(parents=True, exist_ok=True)
            store.place_blob(digest, parent / str(number) / name)
    return [parent / str(number) for number in range(len(stored))]


def _lend_cache(records: Mapping[int, Record], cache: Path) -> None:
    """Makes a cache with our tools, packages and images, and with nothing of our store."""
    (cache / "images").mkdir(parents=True)
    for folder in (tools_folder(), packages_folder()):
        folder.mkdir(parents=True, exist_ok=True)
    (cache / "tools").symlink_to(tools_folder())
    (cache / "packages").symlink_to(packages_folder())
    for name, ours in _images_to_lend(records):
        promise(ours.name)
        # A link for each file, so that building the image again replaces the link and not ours.
        if not (lent := cache / "images" / name).exists():
            lent.mkdir()
            for path in ours.iterdir():
                (lent / path.name).symlink_to(path)


def _images_to_lend(records: Mapping[int, Record]) -> Iterator[tuple[str, Path]]:
    """Yields each of our images under its own name, and then under a record's recipe if that gave the same bytes."""
    built = {path.parent: recorded_digest(path.parent) for path in images_folder().glob("[!.]*/image.json")}
    yield from ((folder.name, folder) for folder in built)
    for step in (step for record in records.values() for step in record.steps if RECIPE.fullmatch(step.recipe)):
        for folder, digest in built.items():
            if (folder.name.rpartition("-")[0], digest) == (step.image.name, step.image.sha256):
                yield f"{step.image.name}-{step.recipe[:16]}", folder


def _keep_new_images(images: Path) -> None:
    """Moves the images that a release had to build into our cache, for its next record."""
    images_folder().mkdir(parents=True, exist_ok=True)
    for folder in (record.parent for record in images.glob("[!.]*/image.json")):
        if not any(map(Path.is_symlink, folder.iterdir())):
            # Another run may have built it meanwhile.
            with suppress(OSError):
                folder.rename(images_folder() / folder.name)

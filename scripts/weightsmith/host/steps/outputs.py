"""Takes what a step has left into the store: its files, its links to its inputs, and what it has left unwritten."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from weightsmith.base.disk import require_space
from weightsmith.base.errors import UserError
from weightsmith.base.outputs import STAND_INS
from weightsmith.host.files import files_below
from weightsmith.host.steps.execution import Outcome
from weightsmith.host.store import store
from weightsmith.host.store.digests import hash_files
from weightsmith.host.store.manifest import Manifest
from weightsmith.records.codec import is_plain_name


@dataclass(frozen=True)
class StoredOutputs:
    """These fields of a step's record."""

    outputs: dict[str, str]
    unwritten: list[str]
    stand_ins: dict[str, str]
    borrowed: dict[str, str]


def input_at(place: str, inputs: Mapping[str, Manifest]) -> tuple[Manifest, str]:
    """Returns the manifest and the name of the input that a step knows as `role/name`."""
    role, _, name = place.partition("/")
    if role not in inputs or name not in inputs[role].present:
        raise UserError(f"A step names a file that it was not given, {place!r}. Run again with --forceall.")
    return inputs[role], name


def copy_linked_files(outcome: Outcome, inputs: Mapping[str, Manifest], output: Path) -> None:
    """Removes a step's links. An output that is a user's own file becomes a copy, since that file may change."""
    for name, place in outcome.linked.items():
        if not is_plain_name(name):
            raise UserError(f"A step names a file outside its output, {name!r}. Report this as a bug.")
        (output / name).unlink()
        given, file = input_at(place, inputs)
        if not _is_stand_in(name, outcome) and not store.has_blob(given.present[file]):
            require_space(output, given.path(file).stat().st_size)
            shutil.copyfile(given.path(file), output / name)


def store_outputs(
    outcome: Outcome, inputs: Mapping[str, Manifest], output: Path, mode: int, threads: int
) -> StoredOutputs:
    """Moves a step's files into the store. Its inputs must have been found unchanged since its links were copied."""

    def digest_of(place: str) -> str:
        given, file = input_at(place, inputs)
        return given.present[file]

    borrowed = {name: place for name, place in sorted(outcome.linked.items()) if _is_stand_in(name, outcome)}
    digests = {name: digest_of(place) for name, place in outcome.linked.items() if name not in borrowed}
    known, made = outcome.digests | digests, files_below(output)
    hashed = hash_files([path for name, path in made.items() if name not in known], threads)
    digests |= {name: store.add_blob(path, known.get(name) or hashed[path], mode) for name, path in made.items()}
    digests |= {name: each["sha256"] or digest_of(each["same_as"]) for name, each in outcome.unwritten.items()}
    names = sorted(digests, key=PurePosixPath)
    return StoredOutputs(
        outputs={name: digests[name] for name in names if not _is_stand_in(name, outcome)},
        unwritten=sorted(outcome.unwritten),
        stand_ins={name: digests[name] for name in names if _is_stand_in(name, outcome)},
        borrowed=borrowed,
    )


def _is_stand_in(name: str, outcome: Outcome) -> bool:
    return any(PurePosixPath(name).is_relative_to(PurePosixPath(each).parent / STAND_INS) for each in outcome.unwritten)

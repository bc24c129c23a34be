"""Where a checkpoint's tensors lie. Every reader of a checkpoint's weights comes through here.

A checkpoint either has its safetensors files, or a list in their place. For each of those unwritten files, the list
gives the safetensors file that each tensor is in, and its name there. Most are the source's own files.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from weightsmith.base.jsonfiles import Json
from weightsmith.base.outputs import STAND_INS
from weightsmith.model.safetensors_file import read_safetensors
from weightsmith.model.tensors import Tensor

LIST_FILE = f"{STAND_INS}/tensors.json"


@dataclass(frozen=True)
class Place:
    path: Path
    """A safetensors file."""
    name: str
    """The tensor's name in it."""


@dataclass(frozen=True)
class Unwritten:
    places: dict[str, Place]
    sha256: str | None
    """None where one of the source's files has the very same bytes."""


def save_list(folder: Path, files: Mapping[str, Unwritten]) -> None:
    """Writes the list of a checkpoint's unwritten files, whose tensors all have places below `folder`."""
    listed = {
        name: {
            "sha256": file.sha256,
            "places": {each: [at.path.relative_to(folder).as_posix(), at.name] for each, at in file.places.items()},
        }
        for name, file in files.items()
    }
    (folder / LIST_FILE).write_text(json.dumps(listed))


def read_list(folder: Path) -> dict[str, dict[str, Place]]:
    """Returns the places of each unwritten file's tensors. It is empty for a folder that has its files."""
    return {
        shard: {name: Place(folder / path, stored) for name, (path, stored) in file["places"].items()}
        for shard, file in _read(folder).items()
    }


def read_digests(folder: Path) -> dict[str, str | None]:
    """Returns the digest that each unwritten file must have."""
    return {shard: file["sha256"] for shard, file in _read(folder).items()}


def _read(folder: Path) -> Json:
    return json.loads((folder / LIST_FILE).read_bytes()) if (folder / LIST_FILE).exists() else {}


def read_shards(folder: Path) -> dict[str, dict[str, Tensor]]:
    """Returns the tensors of each of a checkpoint's safetensors files, written or not, unread and in their order."""
    if not (listed := read_list(folder)):
        return {path.name: read_safetensors(path) for path in sorted(folder.glob("*.safetensors"))}
    paths = {place.path for places in listed.values() for place in places.values()}
    files = {path: read_safetensors(path) for path in paths}
    # A verdict may quote an origin, so that must not tell how the source is sharded.
    return {
        shard: {name: replace(files[at.path][at.name], origin=f"{shard}: {name}") for name, at in places.items()}
        for shard, places in listed.items()
    }


def read_tensors(folder: Path) -> dict[str, Tensor]:
    """Returns a checkpoint's tensors by name, unread."""
    return {name: tensor for shard in read_shards(folder).values() for name, tensor in shard.items()}

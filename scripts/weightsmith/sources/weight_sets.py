"""Picks one complete set of weight files from a source's file names. Runs on the host too."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from weightsmith.base.errors import UserError, listing
from weightsmith.base.jsonfiles import Json
from weightsmith.model.notes import Notes

PICKLE_SUFFIXES = (".bin", ".pth", ".pt")
WEIGHT_SUFFIXES = (".safetensors", ".gguf", *PICKLE_SUFFIXES)
INDEX_SUFFIX = ".index.json"
MAX_SHARDS = 4096
# Beginning with transformers' own order.
PREFERENCE = (
    *("model.safetensors", "pytorch_model.bin", "consolidated.safetensors", "consolidated.pth"),
    *("adapter_model.safetensors", "adapter_model.bin"),
)
NOT_WEIGHTS = re.compile(r"\.|training_args|optimizer|scheduler|scaler|rng_state|mmproj|imatrix")
SHARD = re.compile(r"(.+)-(\d{5})-of-(\d{5})(\.\w+)", re.ASCII)
META_SHARD = re.compile(r"consolidated\.(\d\d)\.pth", re.ASCII)


class Listing(Protocol):
    @property
    def names(self) -> list[str]:
        """Returns the names of the files that may belong to the model."""

    @property
    def chosen(self) -> str | None:
        """Returns the file that the user named, if not the whole folder."""

    @property
    def nested(self) -> list[str]:
        """Returns the paths of files in its subfolders, where they are known. They help to explain a refusal."""

    @property
    def task(self) -> str:
        """Returns the `pipeline_tag` of its model card. Empty where there is none, or it is not known."""

    def address_of(self, name: str) -> str:
        """Returns how a user names this file or subfolder as a source."""

    def extract(self, name: str, select: Callable[[Json], Any]) -> Any:
        """Returns what `select` takes from a JSON file."""


@dataclass(frozen=True)
class WeightSet:
    files: list[str]
    index: str | None = None


def _unsharded(name: str) -> str:
    if META_SHARD.fullmatch(name):
        return "consolidated.pth"
    return SHARD.sub(r"\1\4", name.removesuffix(INDEX_SUFFIX))


def choose_weights(source: Listing, notes: Notes) -> WeightSet:
    """Returns the set of the file that the user named, or else the folder's preferred one, with all its shards."""
    found = [name for name in source.names if _unsharded(name).endswith(WEIGHT_SUFFIXES)]
    if source.chosen in found:
        return _whole_set(source, source.chosen)
    found = [name for name in found if not NOT_WEIGHTS.match(name)]
    stems = sorted({_unsharded(name) for name in found})
    if not stems:
        raise UserError("there are no weights here. Name a folder with .safetensors, .bin, .pth or .gguf files.")
    preferred = [stem for stem in PREFERENCE if stem in stems]
    if not preferred and len(stems) > 1:
        raise UserError(f"there are several models here: {listing(found, 12)}. Name the file to use.")
    faults = []
    for stem in preferred or stems:
        members = [name for name in found if _unsharded(name) == stem]
        try:
            chosen = _whole_set(source, next(n for n in (stem, stem + INDEX_SUFFIX, *members) if n in members))
        except UserError as fault:
            faults.append(fault)
            continue
        if unused := [name for name in found if name not in chosen.files and not name.endswith(INDEX_SUFFIX)]:
            notes.inferred(f"The weights are read from {listing(chosen.files, 2)}, and not from {listing(unused, 2)}.")
        return chosen
    raise faults[0]


def _whole_set(source: Listing, member: str) -> WeightSet:
    index, files = None, [member]
    if member.endswith(INDEX_SUFFIX):
        index, files = member, source.extract(member, partial(_shard_names, origin=member))
    elif shard := SHARD.fullmatch(member):
        count = max(1, min(int(shard[3]), MAX_SHARDS))
        files = [f"{shard[1]}-{number:05}-of-{shard[3]}{shard[4]}" for number in range(1, count + 1)]
    elif META_SHARD.fullmatch(member):
        last = max(int(match[1]) for name in source.names if (match := META_SHARD.fullmatch(name)))
        files = [f"consolidated.{number:02}.pth" for number in range(last + 1)]
    if missing := sorted(set(files) - set(source.names)):
        raise UserError(f"{listing(missing)}: missing from the set of {member}. Download the model again.")
    return WeightSet(files, index)


def _shard_names(index: Json, origin: str) -> list[str]:
    weight_map = index.get("weight_map")
    if not isinstance(weight_map, dict) or not weight_map:
        raise UserError(f"{origin} has no `weight_map`. Download it again.")
    for shard in weight_map.values():
        if not isinstance(shard, str) or "/" in shard or not shard.endswith(WEIGHT_SUFFIXES):
            raise UserError(
                f"{origin} names the shard {shard!r:.80}, but a shard must be a weight file beside its index. "
                "Download it again."
            )
    return sorted(set(weight_map.values()))

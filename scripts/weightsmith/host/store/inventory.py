"""What the cache holds that could be dropped, with what each entry frees, and what it would cost to make again."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from msgspec import Struct

from weightsmith.base.jsonfiles import Json
from weightsmith.host.files import load_record, save_record
from weightsmith.host.images.images import image_folder
from weightsmith.host.images.recipes import recipes_of_all_platforms
from weightsmith.host.images.vendor import VENDOR
from weightsmith.host.locations import cache_folder
from weightsmith.host.store.digests import stamps_folder, value_digest
from weightsmith.records.steps import FETCH_STEP

Kind = Literal["step", "download", "old image", "leftover"]

SCRATCH_PREFIX = ".tmp-"
# What a job takes beside its step's own time.
JOB_SECONDS = 1
IMAGE_SECONDS = 30


class AnyStep(Struct):
    """Not `StoredStep`: the record of a later release still protects its blobs."""

    outputs: dict[str, str]
    step: str = ""
    params: Json = {}
    seconds: float = 0
    unwritten: list[str] = []
    stand_ins: dict[str, str] = {}


@dataclass(frozen=True, eq=False)
class Entry:
    """What goes as a whole: a step's record with its blobs, a folder, or a blob that no record names."""

    kind: Kind
    path: Path
    parts: frozenset[str]
    """The digests of its blobs, or the folder's name."""
    seconds: float = 0
    used_at: float = 0
    params: Json = field(default_factory=dict)
    """A download's."""

    @property
    def name(self) -> str:
        """The name under which it is promised."""
        return self.path.name.removesuffix(".json")


@dataclass
class Inventory:
    entries: list[Entry] = field(default_factory=list)
    sizes: dict[str, int] = field(default_factory=dict)
    """Of each part that is there."""
    linked: set[str] = field(default_factory=set)
    """The blobs that a result is a link to. Dropping them frees nothing."""

    @cached_property
    def owners(self) -> dict[str, frozenset[Entry]]:
        """For each part, the entries that must all go before it can."""
        owners = defaultdict(set)
        for entry in self.entries:
            for part in entry.parts & self.sizes.keys():
                owners[part].add(entry)
        return {part: frozenset(entries) for part, entries in owners.items()}

    def bytes_of(self, parts: Collection[str]) -> int:
        """Returns the bytes that removing these parts would free."""
        return sum(self.sizes.get(part, 0) for part in parts if part not in self.linked)


def take_inventory() -> Inventory:
    """Lists the steps, the downloads, the images that no current recipe names, and what killed runs have left."""
    inventory = steps_in(cache_folder() / "store") if is_own("store") else Inventory()
    for entry, size in (*_old_images(), *_leftovers()):
        inventory.entries.append(entry)
        inventory.sizes[entry.name] = size
    return inventory


def is_own(part: str) -> bool:
    """Tells whether a part of the cache is no link. Another cache may use a linked one, with promises of its own."""
    return not (cache_folder() / part).is_symlink()


def steps_in(store: Path) -> Inventory:
    """Lists a store's steps and downloads, and as leftovers its damaged records and the blobs that no record names."""
    inventory, blobs, knows_all_records = Inventory(), {}, True
    for folder, _ in _members(store / "blobs"):
        for blob, status in _members(folder.path):
            blobs[blob.name], inventory.sizes[blob.name] = blob.path, status.st_size
            if status.st_nlink > 1:
                inventory.linked.add(blob.name)
    for record, status in _members(store / "steps"):
        if not record.name.endswith(".json"):
            continue
        if step := load_record(Path(record.path), AnyStep):
            inventory.entries.append(_step(step, Path(record.path), status.st_mtime, blobs))
        elif os.access(record.path, os.R_OK):
            inventory.entries.append(Entry("leftover", Path(record.path), frozenset()))
        else:
            knows_all_records = False
    if knows_all_records:
        unnamed = blobs.keys() - {part for entry in inventory.entries for part in entry.parts}
        inventory.entries += [Entry("leftover", Path(blobs[name]), frozenset([name])) for name in unnamed]
    return inventory


def _step(step: AnyStep, path: Path, used_at: float, blobs: Collection[str]) -> Entry:
    written = (digest for name, digest in step.outputs.items() if name not in step.unwritten)
    parts = frozenset([*written, *step.stand_ins.values()])
    if step.step == FETCH_STEP:
        return Entry("download", path, parts, step.seconds + JOB_SECONDS, used_at, step.params)
    if parts and all(part in blobs for part in parts):
        return Entry("step", path, parts, step.seconds + JOB_SECONDS, used_at)
    return Entry("leftover", path, parts)


def _old_images() -> Iterator[tuple[Entry, int]]:
    """A vendor's image is none of these: it is a download from a registry, which may no longer have it."""
    if not is_own("images"):
        return
    current = {image_folder(each).name for each in recipes_of_all_platforms()}
    for folder, status in _members(cache_folder() / "images"):
        is_ours = folder.is_dir(follow_symlinks=False) and not folder.name.startswith((".", f"{VENDOR}-"))
        if is_ours and folder.name not in current:
            entry = Entry("old image", Path(folder.path), frozenset([folder.name]), IMAGE_SECONDS, status.st_mtime)
            yield entry, _image_bytes(folder.path)


def _image_bytes(folder: str) -> int:
    """Remembered, since an image that is unpacked has tens of thousands of files."""
    state = [folder, os.getuid(), sorted([each.name, status.st_ctime_ns] for each, status in _members(folder))]
    stamp = stamps_folder() / f"size-{value_digest(state)}"
    if (size := load_record(stamp, int)) is None:
        size = sum(status.st_size for status in _removable_files(folder))
        with suppress(OSError):
            save_record(stamp, size)
    return size


def _leftovers() -> Iterator[tuple[Entry, int]]:
    """Yields the scratch folders, and the unfinished outputs, which a download or a calibration could go on from."""
    for part in filter(is_own, ("tmp", "downloads", "images")):
        for folder, status in _members(cache_folder() / part):
            is_scratch = folder.name.startswith(SCRATCH_PREFIX)
            if folder.is_dir(follow_symlinks=False) and (is_scratch or part != "images"):
                files = list(_removable_files(folder.path))
                times = [status.st_mtime, *(each.st_mtime for each in files)]
                seconds, used_at = (0, status.st_mtime) if is_scratch else (max(times) - min(times), max(times))
                entry = Entry("leftover", Path(folder.path), frozenset([folder.name]), seconds, used_at)
                yield entry, sum(each.st_size for each in files)


def _removable_files(folder: str) -> Iterator[os.stat_result]:
    """Those that this user can delete, and that have no second link."""
    if os.access(folder, os.R_OK | os.W_OK):
        for member, status in _members(folder):
            if member.is_dir(follow_symlinks=False):
                yield from _removable_files(member.path)
            elif status.st_nlink == 1:
                yield status


def _members(folder: Path | str) -> Iterator[tuple[os.DirEntry[str], os.stat_result]]:
    """Lists a folder that other runs may be changing. Not with pathlib, which takes three times as long."""
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError), os.scandir(folder) as members:
        for member in members:
            with suppress(FileNotFoundError):
                yield member, member.stat(follow_symlinks=False)

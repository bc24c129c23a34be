"""Checks and trims the cache. Callers hold `alone_in_cache()`."""

import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from weightsmith.host.files import load_record
from weightsmith.host.images.images import image_folder, images_folder, recorded_digest
from weightsmith.host.images.packages import packages_folder
from weightsmith.host.images.recipes import recipes_of_all_platforms
from weightsmith.host.images.tools import current_tool_prefixes, tools_folder
from weightsmith.host.images.vendor import VENDOR
from weightsmith.host.locations import cache_folder
from weightsmith.host.store import store
from weightsmith.host.store.digests import hash_file, stamps_folder


class _AnyStep(Struct):
    """Not `StoredStep`: the record of a later release still protects its blobs."""

    outputs: dict[str, str]
    unwritten: list[str] = []
    stand_ins: dict[str, str] = {}

    @property
    def blobs(self) -> set[str]:
        return {each for name, each in (self.outputs | self.stand_ins).items() if name not in self.unwritten}


@dataclass
class Removed:
    freed_bytes: int = 0
    linked_bytes: int = 0
    """Those of files that still take their space, since a result is a link to them."""

    def remove(self, path: Path) -> None:
        """Deletes a file or a folder, and counts the bytes that this has freed."""
        is_folder = path.is_dir() and not path.is_symlink()
        # What a killed run of another user's has left may be private.
        if is_folder and not os.access(path, os.R_OK):
            return
        for file in list(path.rglob("*")) if is_folder else [path]:
            if file.is_file() and not file.is_symlink():
                # One at a time, so that of several links the last one counts.
                status = file.stat()
                file.unlink()
                if status.st_nlink == 1:
                    self.freed_bytes += status.st_size
                elif file.parent.parent.name == "blobs":
                    self.linked_bytes += status.st_size
        if is_folder:
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def damaged_files() -> Iterator[Path]:
    """Yields the damaged blobs, records and images. It hashes all anew, since a disk's fault changes no times."""
    yield from (blob for blob in store.all_blobs() if os.access(blob, os.R_OK) and hash_file(blob) != blob.name)
    yield from (path for path in store.all_records() if load_record(path, _AnyStep) is None)
    for image in images_folder().glob("[!.]*/image.sif"):
        if hash_file(image) != recorded_digest(image.parent):
            yield image


def collect(max_bytes: float, max_seconds: float) -> Removed:
    """Keeps the most recently used steps that fit both limits. One that does not fit leaves room for older ones."""
    sizes = {blob.name: blob.stat().st_size for blob in store.all_blobs()}
    kept: set[str] = set()
    used, removed, oldest = 0, Removed(), time.time() - max_seconds
    for path in sorted(store.all_records(), key=lambda path: -path.stat().st_mtime_ns):
        step = load_record(path, _AnyStep)
        digests = step.blobs if step else set()
        is_whole = bool(digests) and digests <= sizes.keys()
        added = sum(sizes.get(digest, 0) for digest in digests - kept)
        if is_whole and used + added <= max_bytes and path.stat().st_mtime >= oldest:
            kept |= digests
            used += added
        else:
            removed.remove(path)
    unused = [blob for blob in store.all_blobs() if blob.name not in kept]
    for path in [*unused, *_leftovers(), *_obsolete(oldest)]:
        removed.remove(path)
    return removed


def _leftovers() -> Iterator[Path]:
    for name in ("tmp", "locks", "downloads"):
        yield from (cache_folder() / name).glob("*")
    for folder in (images_folder(), tools_folder()):
        yield from folder.glob(".tmp-*")
    for folder in (store.store_folder() / "steps", stamps_folder(), *images_folder().glob("[!.]*")):
        yield from folder.glob(".*.tmp")
    yield packages_folder()


def _obsolete(oldest: float) -> Iterator[Path]:
    """Yields the images and tools that this release does not use. Vendors' go by age, since any folder may pin one."""
    current = {*map(image_folder, recipes_of_all_platforms()), *current_tool_prefixes()}
    for folder in (*images_folder().glob("[!.]*"), *tools_folder().glob("[!.]*-*")):
        if folder.name.startswith(f"{VENDOR}-"):
            if folder.stat().st_mtime < oldest:
                yield folder
        elif folder not in current:
            yield folder
    yield from (stamp for stamp in stamps_folder().glob("[!.]*") if stamp.stat().st_mtime < oldest)

"""Checks and clears the cache at a user's command. Callers hold `alone_in_cache()`."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from weightsmith.host.files import load_record
from weightsmith.host.images.images import image_folder, images_folder, recorded_digest
from weightsmith.host.images.packages import PACKAGES
from weightsmith.host.images.recipes import recipes_of_all_platforms
from weightsmith.host.images.tools import current_tool_prefixes, tools_folder
from weightsmith.host.images.vendor import VENDOR
from weightsmith.host.locations import cache_folder
from weightsmith.host.store import store
from weightsmith.host.store.digests import hash_files, stamps_folder
from weightsmith.host.store.downloads import without_irreplaceable
from weightsmith.host.store.inventory import AnyStep, Entry, steps_in
from weightsmith.host.store.promises import remove_lapsed_promises
from weightsmith.host.store.ranking import choose, groups_of
from weightsmith.host.store.removal import Removed


def damaged_files() -> Iterator[Path]:
    """Yields the damaged blobs, records and images. It hashes all anew, since a disk's fault changes no times."""
    expected = {blob: blob.name for blob in store.all_blobs() if os.access(blob, os.R_OK)}
    expected |= {image: recorded_digest(image.parent) for image in images_folder().glob("[!.]*/image.sif")}
    yield from (path for path, digest in hash_files(expected).items() if digest != expected[path])
    yield from (path for path in store.all_records() if load_record(path, AnyStep) is None)


def collect(max_bytes: float, max_seconds: float, *, any_download: bool) -> Removed:
    """Removes all leftovers and the steps that are too old, and then the least valuable ones beyond the size."""
    removed, oldest = Removed(), time.time() - max_seconds
    inventory = steps_in(store.store_folder())
    # The size is the store's, whatever else links to its blobs.
    inventory.linked.clear()

    def choice(staying: set[str]) -> set[Entry]:
        stale = {each for each in inventory.entries if each.used_at < oldest or each.kind == "leftover"}
        stale = {each for each in stale if each.name not in staying}
        groups = groups_of(inventory, staying)
        for group in [group for group in groups if group <= stale]:
            del groups[group]
        return stale | choose(groups, groups.total() - max_bytes)

    chosen = choice(set()) if any_download else without_irreplaceable(inventory, choice)
    removed.remove_entries(inventory, chosen)
    remove_lapsed_promises()
    for path in [*_leftovers(), *_obsolete(oldest)]:
        with suppress(PermissionError):
            removed.remove(path)
    return removed


def _leftovers() -> Iterator[Path]:
    for name in ("tmp", "locks", "downloads"):
        yield from (cache_folder() / name).glob("*")
    for folder in (images_folder(), tools_folder()):
        yield from folder.glob(".tmp-*")
    for folder in (store.store_folder() / "steps", stamps_folder(), *images_folder().glob("[!.]*")):
        yield from folder.glob(".*.tmp")
    yield from cache_folder().glob(".tmp-*")
    yield cache_folder() / PACKAGES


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

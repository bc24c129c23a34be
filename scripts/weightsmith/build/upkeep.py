"""Checks and trims the cache. Callers hold `store.exclusive_use()`."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from weightsmith.build import store
from weightsmith.build.digests import hash_file, stamps_folder
from weightsmith.build.files import load_record, size_of
from weightsmith.build.images import image_folder, images_folder
from weightsmith.build.locations import cache_folder
from weightsmith.build.packages import packages_folder
from weightsmith.build.recipes import locked_images, recipe
from weightsmith.build.tools import tools_folder


def remove(path: Path) -> int:
    """Returns the bytes that it held."""
    size = size_of(path)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
    return size


def damaged_files() -> Iterator[Path]:
    """Hashes everything anew, since a disk can change a file without changing its times."""
    yield from (blob for blob in store.all_blobs() if hash_file(blob) != blob.name)
    yield from (path for path in store.all_records() if load_record(path) is None)
    for image in images_folder().glob("[!.]*/image.sif"):
        if hash_file(image) != (load_record(image.with_name("image.json")) or {}).get("sha256"):
            yield image


def collect(max_bytes: float, max_seconds: float) -> int:
    """Keeps the most recently used steps that fit both limits. Returns the bytes removed."""
    sizes = {blob.name: blob.stat().st_size for blob in store.all_blobs()}
    kept: set[str] = set()
    used = freed = 0
    oldest = time.time() - max_seconds
    for path in sorted(store.all_records(), key=lambda path: -path.stat().st_mtime_ns):
        # Not `read_record`: the record of a later release still protects its blobs.
        digests = set((load_record(path) or {}).get("outputs", {}).values())
        whole = bool(digests) and digests <= sizes.keys()
        used += sum(sizes[digest] for digest in digests - kept) if whole else 0
        if whole and used <= max_bytes and path.stat().st_mtime >= oldest:
            kept |= digests
        else:
            freed += remove(path)
    unused = [blob for blob in store.all_blobs() if blob.name not in kept]
    return freed + sum(map(remove, [*unused, *_leftovers(oldest)]))


def _leftovers(oldest: float) -> Iterator[Path]:
    for name in ("tmp", "locks", "downloads"):
        yield from (cache_folder() / name).glob("*")
    for folder in (images_folder(), tools_folder()):
        yield from folder.glob(".tmp-*")
    for folder in (store.store_folder() / "steps", stamps_folder(), *images_folder().glob("[!.]*")):
        yield from folder.glob(".*.tmp")
    yield packages_folder()
    current = {image_folder(recipe(name)) for name in locked_images()}
    # Vendors' images, and those that another installed release may still use, go by age alone.
    others = (folder for folder in images_folder().glob("[!.]*") if folder not in current)
    yield from (path for path in (*others, *stamps_folder().glob("*")) if path.stat().st_mtime < oldest)

"""The content-addressed store: read-only blobs, and one record for each step's key."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from weightsmith.build.digests import fingerprint, has_digest, hash_file, remember, value_digest
from weightsmith.build.files import load_record, locked, save_record
from weightsmith.build.locations import cache_folder
from weightsmith.jsonfiles import Json

RECORD_VERSION = 1
# Set by `reproduce`, to an empty folder on the cache's file system.
PRIVATE_STORE_VARIABLE = "WEIGHTSMITH_PRIVATE_STORE"
IDENTITY_FIELDS = ("step", "code", "recipe", "params", "inputs")
# The onnx package refuses external data that has a second link.
NEVER_LINKED = ".onnx.data"


def store_folder() -> Path:
    return Path(os.environ.get(PRIVATE_STORE_VARIABLE) or cache_folder() / "store")


def blob_path(digest: str) -> Path:
    return store_folder() / "blobs" / digest[:2] / digest


def record_path(key: str) -> Path:
    return store_folder() / "steps" / f"{key}.json"


def all_blobs() -> Iterator[Path]:
    return store_folder().glob("blobs/*/*")


def all_records() -> Iterator[Path]:
    return store_folder().glob("steps/*.json")


def in_use() -> AbstractContextManager[None]:
    """Held by whatever reads or fills the cache, so that nothing is collected under it."""
    _share_with_group()
    return locked(cache_folder() / "in-use.lock", shared=True, waiting="Waiting for `weightsmith cache`.")


def _share_with_group() -> None:
    """In a cache that its group may write, everything has to stay so, whatever each user's umask."""
    with suppress(OSError):
        if cache_folder().stat().st_mode & stat.S_IWGRP:
            os.umask(os.umask(0o077) & ~stat.S_IRWXG)


def exclusive_use() -> AbstractContextManager[None]:
    _share_with_group()
    return locked(cache_folder() / "in-use.lock", waiting="Waiting for the runs that use this cache to end.")


def has_blob(digest: str) -> bool:
    return has_digest(blob_path(digest), digest)


def add_blob(path: Path, known_digest: str | None = None) -> str:
    """Moves a file of the cache's own file system into the store."""
    digest = known_digest or hash_file(path)
    if not has_blob(digest):
        target = blob_path(digest)
        target.parent.mkdir(parents=True, exist_ok=True)
        path.chmod(0o444)
        path.replace(target)
        remember(target, digest)
    return digest


def place_blob(digest: str, target: Path) -> None:
    blob = blob_path(digest)
    if not target.name.endswith(NEVER_LINKED):
        with suppress(OSError):
            os.link(blob, target)
            return
    shutil.copyfile(blob, target)


def note_relinking(digest: str, before: list[int]) -> None:
    """Spares a checked blob its next hashing, where only a link has changed its ctime since `before`."""
    now = fingerprint(blob_path(digest))
    if now[:2] == before[:2]:
        remember(blob_path(digest), digest, now)


def read_record(path: Path) -> Json | None:
    record = load_record(path) or {}
    outputs = record.get("outputs")
    if record.get("format_version") != RECORD_VERSION or record.get("key") != path.stem:
        return None
    return record if isinstance(outputs, dict) and all(isinstance(d, str) for d in outputs.values()) else None


def key_of(record: Json) -> str:
    return value_digest({field: record.get(field) for field in IDENTITY_FIELDS})


def find_step(key: str) -> Json | None:
    """The step's record, if all its outputs are there and whole."""
    record = read_record(record_path(key))
    if record is None or not all(map(has_blob, record["outputs"].values())):
        return None
    # The time of last use, by which `cache gc` goes.
    with suppress(OSError):
        record_path(key).touch()
    return record


def save_step(record: Json) -> None:
    save_record(record_path(record["key"]), record)

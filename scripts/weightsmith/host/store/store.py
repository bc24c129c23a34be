"""The content-addressed store: read-only blobs, and one record for each step's key."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from weightsmith.host.files import load_record, save_record
from weightsmith.host.locations import cache_folder
from weightsmith.host.store.digests import fingerprint, has_digest, hash_file, remember
from weightsmith.host.store.keys import key_of
from weightsmith.host.store.promises import promise
from weightsmith.records.steps import FETCH_STEP, StoredStep

# Set by `reproduce`, to an empty folder on the cache's file system.
PRIVATE_STORE_VARIABLE = "WEIGHTSMITH_PRIVATE_STORE"
# The onnx package refuses external data that has a second link.
NEVER_LINKED = ".onnx.data"
# The modes of a blob, by who may read it.
EVERYONE, OWNER_AND_GROUP, OWNER = 0o444, 0o440, 0o400


def store_folder() -> Path:
    """Returns the cache's store, or the private one in which `reproduce` works."""
    return Path(os.environ.get(PRIVATE_STORE_VARIABLE) or cache_folder() / "store")


def blob_path(digest: str) -> Path:
    """Returns where the file with this digest is kept. It may not be there."""
    return store_folder() / "blobs" / digest[:2] / digest


def record_path(key: str) -> Path:
    """Returns where the record of the step with this key is kept. It may not be there."""
    return store_folder() / "steps" / f"{key}.json"


def all_blobs() -> Iterator[Path]:
    """Yields the path of every stored file, unchecked."""
    return store_folder().glob("blobs/*/*")


def all_records() -> Iterator[Path]:
    """Yields the path of every step's record, unchecked."""
    return store_folder().glob("steps/*.json")


def has_blob(digest: str) -> bool:
    """Returns whether a blob is there, whole and readable. Another user's private one is not.

    One that is found stays until the run ends.
    """
    promise(digest)
    return os.access(blob_path(digest), os.R_OK) and has_digest(blob_path(digest), digest)


def is_copy_of_blob(path: Path, digest: str) -> bool:
    """Returns whether a file has this digest. A link to the blob is not hashed again."""
    blob = blob_path(digest)
    return has_digest(blob if path.exists() and blob.exists() and path.samefile(blob) else path, digest)


def add_blob(path: Path, known_digest: str | None = None, mode: int = EVERYONE) -> str:
    """Moves a file of the cache's own file system into the store, and returns its digest."""
    digest = known_digest or hash_file(path)
    if not has_blob(digest):
        target = blob_path(digest)
        target.parent.mkdir(parents=True, exist_ok=True)
        path.chmod(mode)
        path.replace(target)
        remember(target, digest)
    return digest


def set_mode(digest: str, mode: int, *, may_narrow: bool) -> None:
    """Lets in the readers of `mode`. Others stay, unless `may_narrow`, since a public model may have the same file."""
    blob = blob_path(digest)
    # Only its owner can change it.
    with suppress(OSError):
        before, present = fingerprint(blob), blob.stat().st_mode & EVERYONE
        if (wanted := mode if may_narrow else mode | present) != present:
            blob.chmod(wanted)
            note_relinking(digest, before)


def place_blob(digest: str, target: Path) -> None:
    """Links a blob to `target`, or copies it where a link can't be made or would be refused."""
    blob = blob_path(digest)
    if not target.name.endswith(NEVER_LINKED):
        with suppress(OSError):
            os.link(blob, target)
            return
    target.touch(blob.stat().st_mode & EVERYONE | stat.S_IWUSR)
    shutil.copyfile(blob, target)


def note_relinking(digest: str, before: list[int]) -> None:
    """Spares a checked blob its next hashing, where only a link has changed its ctime since `before`."""
    now = fingerprint(blob_path(digest))
    if now[:2] == before[:2]:
        remember(blob_path(digest), digest, now)


def find_step(key: str) -> StoredStep | None:
    """Returns a step's record, if all its outputs are there and whole. They then stay until the run ends."""
    promise(key)
    record = load_record(record_path(key), StoredStep)
    if record is None or record.key != key or not all(map(has_blob, record.blobs)):
        return None
    note_use(key)
    return record


def note_use(key: str) -> None:
    """Notes that a step is used now, so that it is among the last to be dropped."""
    with suppress(OSError):
        os.utime(record_path(key))


def find_download(key: str) -> StoredStep | None:
    """Returns a download of the files that `key` stands for, under whichever key it was stored."""
    if found := find_step(key):
        return found
    records = filter(None, (load_record(path, StoredStep) for path in all_records()))
    same = (find_step(each.key) for each in records if each.step == FETCH_STEP and key_of(each) == key)
    return next(filter(None, same), None)


def save_step(record: StoredStep) -> None:
    """Stores a step's record. Its blobs must be there first, since the record makes the step count as done."""
    save_record(record_path(record.key), record)

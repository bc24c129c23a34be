"""File operations that leave either the old state or the new one, whenever they are cut short."""

import ctypes
import errno
import fcntl
import json
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO, TypeVar

from weightsmith.base.jsonfiles import json_text
from weightsmith.host.locations import DRAFTS
from weightsmith.records.codec import from_json_or_none, to_json

T = TypeVar("T")

AT_FDCWD = -100
RENAME_EXCHANGE = 2
# The modes of a new file, before the umask.
USUAL, PRIVATE = 0o666, 0o600
PRIVATE_FOLDER = 0o700


def save_record(path: Path, value: Any) -> None:
    """Saves a record as JSON, whole or not at all."""
    save_text(path, json_text(to_json(value)))


def save_text(path: Path, text: str, drafts: Path | None = None, *, mode: int = USUAL) -> None:
    """Writes a text to a draft, in `drafts` or beside the path, and renames that into place."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = (drafts or path.parent) / f".{uuid.uuid4().hex}.tmp"
    try:
        draft.touch(mode)
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def can_rename(source: Path, target: Path) -> bool:
    """Tells whether files can be renamed, and so linked, from one folder into the other."""
    # Linux tells of another mount before it looks for the file.
    try:
        (source / f".{uuid.uuid4().hex}").rename(target / f".{uuid.uuid4().hex}")
    except OSError as error:
        return error.errno != errno.EXDEV and source.stat().st_dev == target.stat().st_dev
    return True


def drafts_for(folder: Path) -> Path:
    """Chooses where to draft what will be renamed into this folder: out of sight, unless that is another disk."""
    for each in (folder, DRAFTS):
        each.mkdir(parents=True, exist_ok=True)
    return DRAFTS if can_rename(DRAFTS, folder) else folder


def load_record(path: Path, shape: type[T]) -> T | None:
    """Loads one of our own records. None where it is missing or damaged, and has to be made again."""
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    return from_json_or_none(value, shape)


@contextmanager
def scratch_folder(parent: Path, *, private: bool = False) -> Iterator[Path]:
    """Yields a new hidden folder below `parent`, and removes it afterwards unless it has been renamed."""
    # Not mkdtemp, whose mode 700 would stay with a folder that is renamed into place.
    folder = parent / f".tmp-{uuid.uuid4().hex}"
    folder.mkdir(PRIVATE_FOLDER if private else 0o777, parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def swap_in(draft: Path, target: Path) -> None:
    """Puts the folder `draft` at `target` and removes what was there."""
    if not target.exists():
        draft.rename(target)
        return
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    if rename and rename(AT_FDCWD, os.fsencode(draft), AT_FDCWD, os.fsencode(target), RENAME_EXCHANGE) == 0:
        shutil.rmtree(draft, ignore_errors=True)
        return
    # NFS can't exchange two names.
    with scratch_folder(draft.parent) as old:
        target.rename(old / "old")
        draft.rename(target)


def _open_for_flock(path: Path, shared: bool) -> TextIO:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.open("a+")
    except OSError:
        # A reader may use a cache that it can't write.
        if shared and path.exists():
            return path.open()
        raise


@contextmanager
def mutex(path: Path, *, shared: bool = False, waiting: str | None = None, wait: bool = True) -> Iterator[None]:
    """Holds an flock that ends with the process. If that is taken, it prints `waiting`, or without `wait` raises."""
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    with _open_for_flock(path, shared) as handle:
        try:
            fcntl.flock(handle, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            if not wait:
                raise
            if waiting:
                print(waiting, file=sys.stderr)
            fcntl.flock(handle, mode)
        yield


def is_held(path: Path) -> bool:
    """Tells whether a process holds this mutex exclusively, without waiting for it."""
    with _open_for_flock(path, shared=True) as handle:
        try:
            fcntl.flock(handle, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def is_free(path: Path) -> bool:
    """Tells whether no process holds this mutex in any way. One that can't be tried counts as held."""
    try:
        with path.open("r+") as handle:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True


def existing_part_of(path: Path) -> Path:
    """Returns an absolute path, or else the nearest folder above it that is there."""
    return next(each for each in (path, *path.parents) if each.exists())


def files_below(folder: Path) -> dict[str, Path]:
    """Lists the files at any depth, sorted, by their paths relative to the folder."""
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}


def size_of(path: Path) -> int:
    """Adds up the bytes of a file or a folder, without following links."""
    members = path.rglob("*") if path.is_dir() else [path]
    return sum(member.lstat().st_size for member in members if member.is_file() and not member.is_symlink())

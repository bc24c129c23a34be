"""SHA-256 digests. A file is hashed once, and again only when its size, times or inode change."""

import hashlib
import json
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import cycle
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from weightsmith.host.files import load_record, mutex, save_record
from weightsmith.host.locations import cache_folder

# An edit within one tick of the file system's clock would leave the times as they were.
COARSEST_CLOCK_TICK_NS = 2_000_000_000
BLOCK_BYTES = 4 << 20
MOST_FILES_AT_ONCE = 8
WORTH_WAITING_BYTES = 64 << 20


class Stamp(Struct):
    format_version: Literal[1]
    fingerprint: list[int]
    sha256: str


def value_digest(value: Any) -> str:
    """Returns the SHA-256 of a value's JSON, in which the order of keys does not count."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def hash_file(path: Path) -> str:
    """Returns a file's SHA-256. It reads the next block while it hashes one, which saves a third of the time."""
    with path.open("rb", buffering=0) as handle:
        if os.fstat(handle.fileno()).st_size <= BLOCK_BYTES:
            return hashlib.file_digest(handle, "sha256").hexdigest()
        digest, buffers = hashlib.sha256(), cycle([memoryview(bytearray(BLOCK_BYTES)) for _ in range(2)])
        with ThreadPoolExecutor(1) as reader:
            reading = reader.submit(handle.readinto, buffer := next(buffers))
            while block := buffer[: reading.result()]:
                reading = reader.submit(handle.readinto, buffer := next(buffers))
                digest.update(block)
        return digest.hexdigest()


def hash_files(paths: Collection[Path], threads: int | None = None) -> dict[Path, str]:
    """Hashes several files at once, by default on all cores, up to what a disk can feed."""
    pool = ThreadPoolExecutor(min(threads or len(os.sched_getaffinity(0)), MOST_FILES_AT_ONCE))
    try:
        return dict(zip(paths, pool.map(hash_file, paths), strict=True))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def fingerprint(path: Path) -> list[int]:
    """Returns a file's size, times and inode. While those stay, its content is taken to be the same."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def stamps_folder() -> Path:
    """Returns where files' digests are remembered."""
    return cache_folder() / "stamps"


def _stamp_path(path: Path) -> Path:
    return stamps_folder() / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()


def remember(path: Path, digest: str, seen: list[int] | None = None) -> None:
    """Records the digest of a file that the caller has just hashed, or has just moved or linked."""
    # A stamp only saves time, so a cache that can't take it is no fault.
    with suppress(OSError):
        save_record(_stamp_path(path), Stamp(1, seen or fingerprint(path), digest))


def remembered_digest(path: Path) -> str | None:
    """Returns the digest that a file had when it was last hashed, unless it has been touched since."""
    stamp = load_record(_stamp_path(path), Stamp)
    return stamp.sha256 if stamp and stamp.fingerprint == fingerprint(path) else None


def file_digest(path: Path) -> str:
    """Returns a file's SHA-256, and hashes it only if no digest is remembered."""
    if digest := remembered_digest(path):
        return digest
    with ExitStack() as held:
        # Whoever is hashing a large file already will be done sooner than a second reader.
        if path.stat().st_size > WORTH_WAITING_BYTES:
            with suppress(OSError):
                held.enter_context(mutex(cache_folder() / "locks" / _stamp_path(path).name))
            if digest := remembered_digest(path):
                return digest
        seen = fingerprint(path)
        settled = is_settled(path)
        digest = hash_file(path)
        if settled:
            remember(path, digest, seen)
    return digest


def is_settled(path: Path) -> bool:
    """Tells whether a file is old enough for its next edit to show in its times. Only then is its digest remembered."""
    return time.time_ns() - path.stat().st_ctime_ns > COARSEST_CLOCK_TICK_NS


def hash_in_background(paths: Iterable[Path], threads: int) -> Callable[[], dict[Path, str]]:
    """Starts on the files' digests, and returns a function that waits for them. Any that can't be read is left out.

    The threads are daemons, so that the process can end at any time.
    """
    waiting, digests = deque(paths), {}

    def work() -> None:
        # An IndexError means that none is left, and a RuntimeError that the process is ending.
        with suppress(IndexError, OSError, RuntimeError):
            while path := waiting.popleft():
                digests[path] = file_digest(path)

    def finished() -> dict[Path, str]:
        for worker in workers:
            worker.join()
        return digests

    workers = [threading.Thread(target=work, daemon=True) for _ in range(threads)]
    for worker in workers:
        worker.start()
    return finished


def has_digest(path: Path, digest: str) -> bool:
    """Returns whether a file can be read and has this SHA-256."""
    try:
        return file_digest(path) == digest
    except OSError:
        return False

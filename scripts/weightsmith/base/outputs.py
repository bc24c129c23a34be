"""A step's large files: hashed while they are written, so that the runner need not read them, or not written at all."""

import hashlib
import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from weightsmith.base.jsonfiles import Json

# Beside an unwritten file, the folder with what readers get in its place.
STAND_INS = "stand-ins"
MOST_BLOCKS_UNHASHED = 16
BYTES_BETWEEN_RELEASES = 16 << 20
written: Json = {}
"""By path, each closed file's digest and the size and time that it then had."""
linked: dict[str, str] = {}
"""By path, the input that each link stands for, such as `source/model.safetensors`."""
unwritten: Json = {}
"""By path, the `sha256` of each file that was left out, or the input that it is the `same_as`."""


def link_input(path: Path, given: Path, inputs: Path) -> None:
    """Makes a file below `inputs` an output, without a copy. Among stand-ins it is not even stored."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(given.absolute())
    linked[str(path)] = given.relative_to(inputs).as_posix()


def leave_unwritten(path: Path, *, sha256: str | None = None, same_as: str | None = None) -> None:
    """Declares an output by its digest alone. Later steps are keyed by that, and read the stand-ins beside it."""
    unwritten[str(path)] = {"sha256": sha256, "same_as": same_as}


class HashedFile:
    """Only appends. What it is given must not change afterwards, since another thread hashes it.

    Unless it is to stay `cached`, the kernel is asked to write it out as it grows and to use those pages again. That is
    faster than taking fresh ones, and on a small machine it leaves the page cache to the checkpoint that is being read.
    """

    def __init__(self, path: Path, *, cached: bool = False) -> None:
        self._cached, self._released = cached, 0
        self._path, self._handle, self._digest = path, path.open("wb"), hashlib.sha256()
        self._hasher = ThreadPoolExecutor(1)
        self._unhashed: deque[Future[None]] = deque()

    def __enter__(self) -> "HashedFile":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, data: bytes | memoryview) -> None:
        """Appends a block, and queues it for hashing."""
        self._unhashed.append(self._hasher.submit(self._digest.update, data))
        self._handle.write(data)
        if len(self._unhashed) > MOST_BLOCKS_UNHASHED:
            self._unhashed.popleft().result()
        if not self._cached and self.tell() - self._released >= BYTES_BETWEEN_RELEASES:
            self._released = self.tell()
            os.posix_fadvise(self._handle.fileno(), 0, self._released, os.POSIX_FADV_DONTNEED)

    def tell(self) -> int:
        """Returns the number of bytes written so far."""
        return self._handle.tell()

    def flush(self) -> None:
        """Makes what has been written visible to other readers of the file."""
        self._handle.flush()

    def close(self) -> None:
        """Closes the file, and enters its digest in `written`."""
        self._hasher.shutdown()
        self._handle.close()
        note_digest(self._path, self._digest.hexdigest())


def note_digest(path: Path, sha256: str) -> None:
    """Enters the digest of a finished output that the step has hashed, so that the runner need not."""
    written[str(path)] = {"sha256": sha256, "state": state_of(path)}


def state_of(path: Path) -> list[int]:
    """Returns a file's size and time, by which the host sees whether it has changed since it was hashed."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]

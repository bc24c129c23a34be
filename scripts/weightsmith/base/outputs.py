"""A step's large files, hashed while they are written, so that the runner need not read them again."""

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
        written[str(self._path)] = {"sha256": self._digest.hexdigest(), "state": state_of(self._path)}


def state_of(path: Path) -> list[int]:
    """Returns a file's size and time, by which the host sees whether it has changed since it was hashed."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]

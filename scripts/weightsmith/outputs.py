"""A step's large files, hashed while they are written, so that the runner need not read them again."""

import hashlib
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from weightsmith.jsonfiles import Json

MOST_BLOCKS_UNHASHED = 16
written: Json = {}
"""By path, each closed file's digest and the size and time that it then had."""


class HashedFile:
    """Only appends. What it is given must not change afterwards, since another thread hashes it."""

    def __init__(self, path: Path) -> None:
        self._path, self._handle, self._digest = path, path.open("wb"), hashlib.sha256()
        self._hasher = ThreadPoolExecutor(1)
        self._unhashed: deque[Future[None]] = deque()

    def __enter__(self) -> "HashedFile":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, data: bytes | memoryview) -> None:
        self._unhashed.append(self._hasher.submit(self._digest.update, data))
        self._handle.write(data)
        if len(self._unhashed) > MOST_BLOCKS_UNHASHED:
            self._unhashed.popleft().result()

    def tell(self) -> int:
        return self._handle.tell()

    def flush(self) -> None:
        self._handle.flush()

    def close(self) -> None:
        self._hasher.shutdown()
        self._handle.close()
        written[str(self._path)] = {"sha256": self._digest.hexdigest(), "state": state_of(self._path)}


def state_of(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]

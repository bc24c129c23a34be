"""Runs a command, and measures its time, the memory of all its processes and the size of its cache."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

SECONDS_BETWEEN_LOOKS = 0.1


@dataclass(frozen=True)
class Measured:
    seconds: float
    cpu_seconds: float
    """Of all its processes. Other work on the machine changes it far less than it changes `seconds`."""
    largest_mb: float
    """The peak RSS of any one process, as the kernel kept it."""
    total_mb: float
    """The peak of all processes' RSS together, mapped files included, as sampled."""
    anonymous_mb: float
    """The same without mapped files, which the kernel drops before it enforces a cap."""
    disk_bytes: int
    """The most that the folder `watched` held, as sampled."""


def bytes_below(folder: Path) -> int:
    """Returns the size of a folder's files. It counts hard links once, and follows no symbolic link."""
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            # A step may have just removed it.
            with suppress(OSError):
                status = Path(parent, name).lstat()
                sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def family(pid: int) -> Iterator[int]:
    yield pid
    with suppress(OSError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                yield from family(int(child))


def _memory_mb(pid: int) -> list[float]:
    """Its peak RSS, and its RSS and the anonymous part of that now."""
    with suppress(OSError):
        if sizes := re.search(
            r"VmHWM:\s*(\d+) kB\nVmRSS:\s*(\d+) kB\nRssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()
        ):
            return [int(size) * 1024 / 1e6 for size in sizes.groups()]
    return [0, 0, 0]


def _childrens_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def measure(
    command: Sequence[str | Path],
    folder: Path,
    variables: Mapping[str, str],
    *,
    cap_mb: float | None = None,
    watched: Path | None = None,
) -> Measured:
    """Past `cap_mb` of anonymous memory in all, the command is ended. An rlimit would also count mapped files."""
    folder.mkdir(parents=True, exist_ok=True)
    # So that no run pays for writing back the files of the one before.
    os.sync()
    largest = total = anonymous = 0.0
    disk = 0
    with (folder / "output.txt").open("w") as log:
        started, cpu_before = time.perf_counter(), _childrens_cpu_seconds()
        process = subprocess.Popen(command, cwd=folder, env={**os.environ, **variables}, stdout=log, stderr=log)
        while process.poll() is None:
            peaks, resident, own = zip(*map(_memory_mb, family(process.pid)), strict=True)
            largest, total, anonymous = max(largest, *peaks), max(total, sum(resident)), max(anonymous, sum(own))
            disk = max(disk, bytes_below(watched)) if watched else 0
            if cap_mb and anonymous > cap_mb:
                process.terminate()
                process.wait()
                sys.exit(f"{anonymous:.0f} MB is past the cap of {cap_mb:.0f}; see {log.name}")
            with suppress(subprocess.TimeoutExpired):
                process.wait(SECONDS_BETWEEN_LOOKS)
        seconds = time.perf_counter() - started
    if process.returncode:
        sys.exit(f"{command[0]} failed:\n{Path(log.name).read_text()[-3000:]}")
    return Measured(seconds, _childrens_cpu_seconds() - cpu_before, largest, total, anonymous, disk)

"""Runs a command, and measures its time and the memory of all its processes."""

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
    largest_mb: float
    """The peak RSS of any one process, as the kernel kept it."""
    total_mb: float
    """The peak of all processes' RSS together, mapped files included, as sampled."""


def _family(pid: int) -> Iterator[int]:
    yield pid
    with suppress(OSError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                yield from _family(int(child))


def _memory_mb(pid: int) -> tuple[float, float]:
    """Now, and at its peak."""
    with suppress(OSError):
        if sizes := re.search(r"VmHWM:\s*(\d+) kB\nVmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(sizes[2]) * 1024 / 1e6, int(sizes[1]) * 1024 / 1e6
    return 0, 0


def measure(
    command: Sequence[str | Path], folder: Path, variables: Mapping[str, str], *, cap_mb: float | None = None
) -> Measured:
    """Past `cap_mb` in all, the command is ended and the benchmark fails."""
    folder.mkdir(parents=True, exist_ok=True)
    # So that no run pays for writing back the files of the one before.
    os.sync()
    largest = total = 0.0
    with (folder / "output.txt").open("w") as log:
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env={**os.environ, **variables}, stdout=log, stderr=log)
        while process.poll() is None:
            sizes = [_memory_mb(pid) for pid in _family(process.pid)]
            largest, total = max(largest, *(peak for _, peak in sizes)), max(total, sum(now for now, _ in sizes))
            if cap_mb and total > cap_mb:
                process.terminate()
                process.wait()
                sys.exit(f"{total:.0f} MB is past the cap of {cap_mb:.0f}; see {log.name}")
            with suppress(subprocess.TimeoutExpired):
                process.wait(SECONDS_BETWEEN_LOOKS)
        seconds = time.perf_counter() - started
    if process.returncode:
        sys.exit(f"{command[0]} failed:\n{Path(log.name).read_text()[-3000:]}")
    return Measured(seconds, largest, total)

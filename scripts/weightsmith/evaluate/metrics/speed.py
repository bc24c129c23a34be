"""Tokens a second, and what else the processor was doing meanwhile."""

import os
import platform
import re
import time
from pathlib import Path

import numpy as np

from weightsmith.records.notes import StepNotes, leave_notes, now
from weightsmith.records.speed import Speed

GENERATED_TOKENS = 48
WARM_UP_TOKENS = 4
# In /proc/stat, idle and waiting for a disk.
IDLE_COLUMNS = slice(3, 5)
FEWEST_SECONDS = 0.3


def tokens_per_second(seconds: list[float]) -> float:
    """Returns the rate by the median of each token's time, since one stall would outweigh so short a run."""
    return round(1 / float(np.median(seconds[WARM_UP_TOKENS:] or seconds)), 1)


class ProcessorLoad:
    """What other programs take of the cores that this one may use, from now on."""

    def __init__(self) -> None:
        self._start = self._read()

    @staticmethod
    def _read() -> tuple[float, float]:
        """The seconds that the cores have spent in all, and on other programs."""
        cores = {f"cpu{number}" for number in os.sched_getaffinity(0)}
        lines = (line.split() for line in Path("/proc/stat").read_text().splitlines())
        ticks = np.array([words[1:9] for words in lines if words[0] in cores], float).reshape(-1, 8).sum(axis=0)
        seconds = ticks / os.sysconf("SC_CLK_TCK")
        return seconds.sum(), seconds.sum() - seconds[IDLE_COLUMNS].sum() - time.process_time()

    def busy_share(self) -> float:
        """Returns the part of the cores' time that other programs have taken since the start."""
        total, others = np.subtract(self._read(), self._start)
        # Over a few of the kernel's ticks it would be noise.
        return round(float(np.clip(others / total, 0, 1)), 2) if total >= FEWEST_SECONDS else 0.0


def processor_name() -> str:
    """Returns the CPU's model name, or only its architecture where Linux gives none."""
    name = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return name[1] if name else platform.machine()


def note_speed(seconds: list[float], threads: int, load: ProcessorLoad, gpu: str | None = None) -> None:
    """Leaves the speed as a note, so that it is in no later step's key."""
    speed = Speed(
        tokens_per_second=tokens_per_second(seconds),
        threads=threads,
        hardware=gpu or processor_name(),
        measured_at=now(),
        busy_share=load.busy_share(),
    )
    leave_notes(StepNotes(speed=speed))

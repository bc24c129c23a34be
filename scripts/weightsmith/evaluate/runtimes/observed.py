"""What a runtime did with an artifact. The judge decides what that means."""

import os
import platform
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from weightsmith.base.jsonfiles import Json, read_json, write_json
from weightsmith.base.step import Job, Progress
from weightsmith.evaluate.metrics.logits import Comparison, Logits
from weightsmith.evaluate.reference.expected import Expected, Window
from weightsmith.records.notes import Speed, StepNotes, leave_notes, now
from weightsmith.records.verdict import CheckFailed, Figures

RECORD = "observed.json"
# The role of an upstream converter's float32, against which its other precisions are held.
EXACT = "exact"
SAMPLED_ROWS = 128
GENERATED_TOKENS = 48
WARM_UP_TOKENS = 4
# In /proc/stat, idle and waiting for a disk.
IDLE_COLUMNS = slice(3, 5)
FEWEST_SECONDS = 0.3


@dataclass(frozen=True)
class Sample:
    """Rows of a window's logits, kept to be compared with transformers on the artifact's own weights."""

    check: str
    window: int
    rows: list[int]
    activations: str
    """The narrowest type that the runtime rounded them to."""

    def save(self, logits: Logits, folder: Path) -> "Sample":
        np.save(folder / f"{self.check}.npy", logits)
        return self

    def logits(self, folder: Path) -> Logits:
        loaded: Logits = np.load(folder / f"{self.check}.npy")
        return loaded


def sample_of(window: Window, activations: str) -> Sample:
    rows = list(range(len(window.ids) - 1, -1, -max(1, len(window.ids) // SAMPLED_ROWS)))
    return Sample("logits past the original context" if window.start else "logits", window.number, rows, activations)


def sample_window(window: Window, logits: Logits, activations: str, folder: Path) -> Sample:
    sample = sample_of(window, activations)
    return sample.save(logits[sample.rows], folder)


def measure(
    expected: Expected, windows: list[Window], logits_of: Callable[[Window], Iterable[Logits]], job: Job, runtime: str
) -> Figures | None:
    """The figures against the source, or None where a logit is not finite. A window's logits may come in parts."""
    comparison, progress = Comparison(expected.token_count), Progress(f"running in {runtime}", len(windows))
    for window in windows:
        done = 0
        for logits in logits_of(window):
            if not np.isfinite(logits).all():
                return None
            start, done = done, done + len(logits)
            if expected.has_reference:
                wanted = window.logits(job.inputs / "reference")[start:done]
                comparison.add(wanted, logits, window.ids[start + 1 :], window.kinds[start:])
        if done != len(window.ids):
            raise CheckFailed("logits", f"{runtime} gives logits for {done} of a text's {len(window.ids)} tokens.")
        progress.advance()
    return comparison.figures() if expected.has_reference else {"tokens": sum(len(window.ids) for window in windows)}


@dataclass(frozen=True)
class Observed:
    token_ids: dict[str, list[int]]
    stop_ids: list[int]
    chats: list[Json]
    quality: Figures | None
    """Against the source, or None where a logit was not finite."""
    samples: list[Sample]
    answers: list[list[int]]
    rotations: list[list[float]] = field(default_factory=list)
    """The frequencies of each of a foreign decoder's rotary embeddings."""
    sliding_window: int = 0
    """The one that llama.cpp applies, if any."""

    def save(self, folder: Path) -> None:
        write_json(folder / RECORD, asdict(self))


def read_observed(folder: Path) -> Observed:
    record = read_json(folder / RECORD)
    return Observed(samples=[Sample(**sample) for sample in record.pop("samples")], **record)


def tokens_per_second(seconds: list[float]) -> float:
    """Takes the time of each token. By the median, since one stall would outweigh all the rest of so short a run."""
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
        total, others = np.subtract(self._read(), self._start)
        # Over a few of the kernel's ticks it would be noise.
        return round(float(np.clip(others / total, 0, 1)), 2) if total >= FEWEST_SECONDS else 0.0


def processor_name() -> str:
    name = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return name[1] if name else platform.machine()


def note_speed(seconds: list[float], threads: int, load: ProcessorLoad) -> None:
    speed = Speed(
        tokens_per_second=tokens_per_second(seconds),
        threads=threads,
        hardware=processor_name(),
        measured_at=now(),
        busy_share=load.busy_share(),
    )
    leave_notes(StepNotes(speed=speed))

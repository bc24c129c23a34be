"""The live view. Everything that the run writes to standard error passes through it, and is printed above it."""

import os
import re
import sys
import threading
from dataclasses import dataclass
from datetime import timedelta
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Column
from rich.text import Text

from weightsmith.host.terminal.progress import LIVE_VARIABLE, MARK, SEPARATOR

STDERR = 2
END = f"{MARK}{MARK}"
PERCENTAGE = re.compile(r"(.*) (\d+)%")
SECONDS_TO_DRAIN = 2


@dataclass
class _Row:
    task: TaskID
    activity: str = ""
    first_percent: int = 0
    first_time: float = 0

    def time_left(self, activity: str, percent: int) -> str:
        if activity != self.activity or percent < self.first_percent:
            self.activity, self.first_percent, self.first_time = activity, percent, monotonic()
        if percent == self.first_percent:
            return ""
        seconds = (monotonic() - self.first_time) * (100 - percent) / (percent - self.first_percent)
        return f"{timedelta(seconds=round(seconds))} left"


class LiveView:
    def __init__(self, total: int) -> None:
        self._terminal = os.fdopen(os.dup(STDERR), "w", errors="replace")
        self._progress = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, overflow="ellipsis")),
            BarColumn(bar_width=20),
            TimeElapsedColumn(),
            TextColumn("{task.fields[left]}", markup=False),
            console=Console(file=self._terminal),
            refresh_per_second=4,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._rows: dict[str, _Row] = {}
        self._lock, self._total, self._done = threading.Lock(), total, 0
        self._whole = self._progress.add_task("", total=total, left="")
        self._count()
        reading, writing = os.pipe()
        sys.stderr.flush()
        os.dup2(writing, STDERR)
        os.close(writing)
        os.environ[LIVE_VARIABLE] = "1"
        self._reader = threading.Thread(target=self._read, args=(reading,), daemon=True)
        self._reader.start()
        self._progress.start()

    def begin(self, label: str) -> None:
        """Adds a row for a job, unless a retry has one already."""
        with self._lock:
            if label not in self._rows:
                self._rows[label] = _Row(self._progress.add_task(f"  {label}", total=None, left=""))

    def end(self, label: str, *, is_done: bool) -> None:
        """Removes a job's row, and counts the job if it is done."""
        with self._lock:
            if row := self._rows.pop(label, None):
                self._progress.remove_task(row.task)
                self._done += is_done
                self._count()

    def close(self) -> None:
        """Prints what is left in the pipe, and gives standard error back to the terminal."""
        if os.environ.pop(LIVE_VARIABLE, None):
            # A job that is slow to end may hold the pipe open, so its end is no sign that all has been read.
            print(END, file=sys.stderr, flush=True)
            os.dup2(self._terminal.fileno(), STDERR)
            self._reader.join(SECONDS_TO_DRAIN)
            self._progress.stop()

    def _count(self) -> None:
        counts = f"{self._done} jobs done, {self._total - self._done} to do"
        self._progress.update(self._whole, description=counts, completed=self._done)

    def _read(self, pipe: int) -> None:
        with os.fdopen(pipe, errors="replace") as lines:
            for line in lines:
                text, is_marked, report = line.rstrip("\n").partition(MARK)
                if text or not is_marked:
                    self._progress.console.print(Text.from_ansi(text), soft_wrap=True)
                if report == MARK:
                    return
                if is_marked:
                    self._advance(*report.partition(SEPARATOR)[::2])

    def _advance(self, label: str, text: str) -> None:
        with self._lock:
            if (row := self._rows.get(label)) and (match := PERCENTAGE.fullmatch(text)):
                activity, percent = match[1], int(match[2])
                left = row.time_left(activity, percent)
                # Short of the end, where rich would stop the step's clock.
                shown = min(percent, 99)
                self._progress.update(
                    row.task, description=f"  {label}: {activity}", total=100, completed=shown, left=left
                )

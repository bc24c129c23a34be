"""Takes the place of Snakemake's log on the screen. The log file in .snakemake/log/ stays whole."""

import atexit
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from weightsmith.host.snakemake.ledger import Event
from weightsmith.host.terminal.progress import label_of

if TYPE_CHECKING:
    from weightsmith.host.terminal.live import LiveView

LISTING_VARIABLE = "WEIGHTSMITH_LIST_JOBS"


class Narrator:
    def __init__(self) -> None:
        self.only_lists = bool(os.environ.get(LISTING_VARIABLE))
        """For `build -n`, whose jobs are announced and never run."""
        self._view: LiveView | None = None
        self._labels: dict[int, str] = {}
        self._failures: dict[str, Event] = {}

    def open(self, jobs: int) -> None:
        if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            # Imported here because rich takes time to load.
            from weightsmith.host.terminal import live

            self._view = live.LiveView(jobs)
            atexit.register(self.close)

    def close(self) -> None:
        if self._view:
            self._view.close()

    def job_started(self, number: int, log: Path) -> None:
        self._labels[number] = label_of(log)
        if self.only_lists:
            print(f"{self._labels[number]}: to do", file=sys.stderr)
        if self._view:
            self._view.begin(self._labels[number])

    def job_finished(self, number: int) -> None:
        if self._view and number in self._labels:
            self._view.end(self._labels[number], is_done=True)

    def listing_ended(self) -> None:
        print(f"jobs: {len(self._labels)} to do, of which the cache may hold some. Nothing was built.", file=sys.stderr)

    def job_failed(self, output: str, log: Path, reason: str | None) -> None:
        """`reason` is what a cluster says of it."""
        message = f"It ended without a message. {reason or f'Its output is above, or in {log}.'}".strip()
        self._failures[output] = Event(output, label_of(log), "failed", message)
        if self._view:
            self._view.end(label_of(log), is_done=False)

    def silent_failures(self, events: list[Event]) -> list[Event]:
        """Of the jobs that crashed or were killed, and so could not say why."""
        told = {event.output for event in events}
        return [event for event in self._failures.values() if event.output not in told]

"""What one run's jobs and its Snakemake process tell each other, through a folder of that run."""

import os
import shutil
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal

from msgspec import Struct, field

from weightsmith.host.files import load_record, save_record
from weightsmith.host.locations import RUNS
from weightsmith.host.store.digests import value_digest
from weightsmith.records.notes import now

RUN_VARIABLE = "WEIGHTSMITH_RUN"

Status = Literal["ran", "cached", "done", "failed", "warning"]


class Schedule(Struct, frozen=True):
    """A job is known by its first output."""

    planned: list[str] = []
    forced: list[str] = []
    least_space: dict[str, int] = {}
    started_at: str = field(default_factory=now)


class Event(Struct, frozen=True):
    output: str
    label: str
    status: Status
    message: str = ""


def run_name() -> str:
    """Empty outside a run."""
    return os.environ.get(RUN_VARIABLE, "")


def _folder() -> Path:
    return RUNS / (run_name() or "unnamed")


@cache
def _schedule(folder: Path) -> Schedule:
    return load_record(folder / "run.json", Schedule) or Schedule()


def open_run(schedule: Schedule) -> None:
    os.environ[RUN_VARIABLE] = uuid.uuid4().hex
    save_record(_folder() / "run.json", schedule)


def started_at() -> str:
    return _schedule(_folder()).started_at


def least_space(output: Path) -> int:
    return _schedule(_folder()).least_space.get(str(output), 0)


def is_forced(output: Path) -> bool:
    return str(output) in _schedule(_folder()).forced


def note_interrupt() -> None:
    # A full disk must not keep the run from ending.
    with suppress(OSError):
        (_folder() / "interrupted").touch()


def is_interrupted() -> bool:
    return (_folder() / "interrupted").exists()


def _fault_path(output: Path | str) -> Path:
    return _folder() / "faults" / f"{value_digest(str(output))}.json"


def record_lasting_fault(output: Path | str, message: str) -> None:
    """For a fault that no retry with more memory or time would mend."""
    if run_name():
        save_record(_fault_path(output), message)


def lasting_fault(output: Path | str) -> str | None:
    return load_record(_fault_path(output), str)


def record(output: Path, label: str, status: Status, message: str = "") -> None:
    save_record(_folder() / "events" / f"{uuid.uuid4().hex}.json", Event(str(output), label, status, message))


def warn(message: str) -> None:
    """For the summary to repeat."""
    if run_name():
        record(Path(value_digest(message)), "", "warning", message)


def close_run() -> tuple[list[Event], set[str]]:
    """The last event of each job, and the planned outputs that were not made."""
    paths = sorted(_folder().glob("events/*.json"), key=lambda path: path.stat().st_mtime_ns)
    events = {event.output: event for path in paths if (event := load_record(path, Event))}
    planned = _schedule(_folder()).planned
    shutil.rmtree(_folder(), ignore_errors=True)
    made = {output for output, event in events.items() if event.status != "failed"}
    return list(events.values()), set(planned) - made

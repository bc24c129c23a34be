"""What one run's jobs and its Snakemake process tell each other, through a folder of that run."""

import os
import shutil
import signal
import threading
import time
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal

from msgspec import Struct, field, structs

from weightsmith.host.files import load_record, save_record
from weightsmith.host.locations import RUNS
from weightsmith.host.store.digests import value_digest
from weightsmith.records.notes import now

RUN_VARIABLE = "WEIGHTSMITH_RUN"
RUNNER_VARIABLE = "WEIGHTSMITH_SNAKEMAKE_PID"
SECONDS_BETWEEN_LOOKS = 0.2

Status = Literal["ran", "cached", "done", "failed", "warning"]


class Schedule(Struct, frozen=True):
    """A job is known by its first output."""

    forced: list[str] = []
    least_space: dict[str, int] = {}
    started_at: str = field(default_factory=now)


class Event(Struct, frozen=True):
    output: str
    label: str
    status: Status
    message: str = ""
    is_over_budget: bool = False
    """It has failed for that alone, and so has left its figures."""


def run_name() -> str:
    """Returns the name of the run that this process belongs to, which is empty outside one."""
    return os.environ.get(RUN_VARIABLE, "")


def _folder() -> Path:
    return RUNS / (run_name() or "unnamed")


@cache
def _schedule(folder: Path) -> Schedule:
    return load_record(folder / "run.json", Schedule) or Schedule()


def open_run(*, jobs_are_children: bool) -> None:
    """Names a new run, for this process and the jobs that it starts. A queue's jobs are not its children."""
    os.environ[RUN_VARIABLE] = uuid.uuid4().hex
    os.environ[RUNNER_VARIABLE] = str(os.getpid() if jobs_are_children else 0)


def schedule(forced: list[str], space: dict[str, int]) -> None:
    """Tells the jobs which of them are forced, and how many bytes each needs on the disk."""
    save_record(_folder() / "run.json", structs.replace(_schedule(_folder()), forced=forced, least_space=space))
    _schedule.cache_clear()


def started_at() -> str:
    """Returns when the run began, in the form of a note's time."""
    return _schedule(_folder()).started_at


def least_space(output: Path) -> int:
    """Returns the free bytes that a job and those which must follow it need, or 0 where that is unknown."""
    return _schedule(_folder()).least_space.get(str(output), 0)


def is_forced(output: Path) -> bool:
    """Tells whether the user has forced a job, which must then bypass the store."""
    return str(output) in _schedule(_folder()).forced


def note_interrupt() -> None:
    """Tells every job of the run to end itself."""
    # A full disk must not keep the run from ending.
    with suppress(OSError):
        (_folder() / "interrupted").touch()


def listen_for_interrupts() -> None:
    """Has Ctrl-C noted, after which Snakemake only waits for its jobs. A wakeup descriptor leaves its handler alone."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)

    def listen() -> None:
        while os.read(reading, 1)[0] != signal.SIGINT:
            pass
        note_interrupt()

    # A program that runs Snakemake in a thread has the signals to itself.
    with suppress(ValueError):
        signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
        threading.Thread(target=listen, daemon=True).start()


def is_interrupted() -> bool:
    """Tells whether the user has pressed Ctrl-C during this run."""
    return (_folder() / "interrupted").exists()


def _fault_path(output: Path | str) -> Path:
    return _folder() / "faults" / f"{value_digest(str(output))}.json"


def record_lasting_fault(output: Path | str, message: str) -> None:
    """Notes a fault that no retry with more memory or time would mend."""
    if run_name():
        save_record(_fault_path(output), message)


def lasting_fault(output: Path | str) -> str | None:
    """Returns the message of an earlier attempt, if another would fail in the same way."""
    return load_record(_fault_path(output), str)


def record(output: Path, label: str, status: Status, message: str = "", *, is_over_budget: bool = False) -> None:
    """Notes how a job has ended. The summary reads its last such event."""
    event = Event(str(output), label, status, message, is_over_budget)
    save_record(_folder() / "events" / f"{uuid.uuid4().hex}.json", event)


def warn(message: str) -> None:
    """Has the summary print a warning, once however many jobs give it."""
    if run_name():
        record(Path(value_digest(message)), "", "warning", message)


def close_run() -> dict[str, Event]:
    """Removes the run's folder, and returns the last event of each job by its output."""
    paths = sorted(_folder().glob("events/*.json"), key=lambda path: path.stat().st_mtime_ns)
    events = {event.output: event for path in paths if (event := load_record(path, Event))}
    shutil.rmtree(_folder(), ignore_errors=True)
    return events


def end_with_snakemake() -> None:
    """Has this job ended when its Snakemake is killed outright, or interrupted. Snakemake would only wait for it."""
    if runner := int(os.environ.get(RUNNER_VARIABLE, 0)):
        threading.Thread(target=_watch, args=(runner,), daemon=True).start()


def _watch(runner: int) -> None:
    while _descends_from(runner) and not is_interrupted():
        time.sleep(SECONDS_BETWEEN_LOOKS)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _descends_from(ancestor: int) -> bool:
    pid = os.getppid()
    with suppress(OSError):
        while pid not in (0, ancestor):
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return pid == ancestor

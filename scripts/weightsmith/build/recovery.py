"""What a killed run leaves: its jobs, which end themselves, and its files, which the next run clears."""

import atexit
import fcntl
import os
import shutil
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

from weightsmith.build import ledger
from weightsmith.build.locations import DRAFTS, RUNS, WORK

RUNNER_VARIABLE = "WEIGHTSMITH_SNAKEMAKE_PID"
SECONDS_BETWEEN_LOOKS = 0.2


def enter_folder() -> None:
    """Marks the working folder as in use until this process ends, however it does. Alone in it, clears it first."""
    WORK.mkdir(parents=True, exist_ok=True)
    handle = (WORK / "in-use.lock").open("a+")
    atexit.register(handle.close)
    with suppress(BlockingIOError):
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # Snakemake would stop at those that it takes for incomplete. They come back from the store.
        for output in ledger.planned_by_open_runs():
            output.unlink(missing_ok=True)
        for folder in (DRAFTS, RUNS):
            shutil.rmtree(folder, ignore_errors=True)
        for lock in WORK.parent.glob("locks/*.lock"):
            # Another workflow may be running here.
            if os.fsencode(WORK) in lock.read_bytes():
                lock.unlink()
    fcntl.flock(handle, fcntl.LOCK_SH)


def end_with_snakemake() -> None:
    """In a job. Snakemake can't end its jobs when it is killed outright, and they would run on unseen."""
    if runner := int(os.environ.get(RUNNER_VARIABLE, 0)):
        threading.Thread(target=_watch, args=(runner,), daemon=True).start()


def _watch(runner: int) -> None:
    while _descends_from(runner):
        time.sleep(SECONDS_BETWEEN_LOOKS)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _descends_from(ancestor: int) -> bool:
    pid = os.getppid()
    with suppress(OSError):
        while pid not in (0, ancestor):
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return pid == ancestor

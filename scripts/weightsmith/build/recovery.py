"""What a killed run leaves: its jobs, which end themselves, and its files, which the next run clears."""

import atexit
import fcntl
import os
import shutil
import signal
import threading
import time
from base64 import urlsafe_b64decode
from contextlib import suppress
from pathlib import Path

from weightsmith.build.files import files_below
from weightsmith.build.locations import DRAFTS, REPORTS, RUNS, WORK

RUNNER_VARIABLE = "WEIGHTSMITH_SNAKEMAKE_PID"
SECONDS_BETWEEN_LOOKS = 0.2


def enter_folder() -> None:
    """Marks the working folder as in use until this process ends, however it does. Alone in it, clears it first."""
    WORK.mkdir(parents=True, exist_ok=True)
    handle = (WORK / "in-use.lock").open("a+")
    atexit.register(handle.close)
    with suppress(BlockingIOError):
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        _remove_incomplete_outputs()
        for folder in (DRAFTS, RUNS):
            shutil.rmtree(folder, ignore_errors=True)
        for lock in WORK.parent.glob("locks/*.lock"):
            # Another workflow may be running here.
            if os.fsencode(WORK) in lock.read_bytes():
                lock.unlink()
    fcntl.flock(handle, fcntl.LOCK_SH)


def _remove_incomplete_outputs() -> None:
    """Snakemake would stop at them. It names its marks for their paths, in Base64 and cut into folders where long."""
    for name, mark in files_below(WORK.parent / "incomplete").items():
        with suppress(ValueError):
            output = Path(os.fsdecode(urlsafe_b64decode(name.replace("@", "").replace("/", ""))))
            if output.is_relative_to(WORK) or output in REPORTS.values():
                output.unlink(missing_ok=True)
                mark.unlink()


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

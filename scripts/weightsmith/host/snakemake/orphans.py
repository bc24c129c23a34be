"""Ends a job whose Snakemake was killed outright, or interrupted. Snakemake itself would only wait for it."""

import os
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

from weightsmith.host.snakemake import ledger

RUNNER_VARIABLE = "WEIGHTSMITH_SNAKEMAKE_PID"
SECONDS_BETWEEN_LOOKS = 0.2


def end_with_snakemake() -> None:
    if runner := int(os.environ.get(RUNNER_VARIABLE, 0)):
        threading.Thread(target=_watch, args=(runner,), daemon=True).start()


def _watch(runner: int) -> None:
    while _descends_from(runner) and not ledger.is_interrupted():
        time.sleep(SECONDS_BETWEEN_LOOKS)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _descends_from(ancestor: int) -> bool:
    pid = os.getppid()
    with suppress(OSError):
        while pid not in (0, ancestor):
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return pid == ancestor

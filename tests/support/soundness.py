"""When to bring a fault about, and what has to hold after any."""

import ctypes
import os
import signal
import time
from contextlib import contextmanager
from pathlib import Path

from support.workspace import sha256
from weightsmith.host.files import load_record
from weightsmith.records.steps import StoredStep
from weightsmith.release.results.record import read_record
from weightsmith.release.results.verification import faults_in

SECONDS_TO_END = 20
PR_SET_CHILD_SUBREAPER = 36


@contextmanager
def stopped_in_a_step(process, cache):
    """Holds a run still just after the first step that it runs has got its output folder."""
    stored = set(cache.glob("store/steps/*"))
    while not list(cache.glob("tmp/[!.]*")):
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.002)
    os.killpg(process.pid, signal.SIGSTOP)
    try:
        assert set(cache.glob("store/steps/*")) == stored
        yield
    finally:
        os.killpg(process.pid, signal.SIGCONT)


def assert_nothing_half_written(folder, cache):
    results = folder / "results"
    assert not list(results.rglob(".*"))
    for result in results.glob("*/*"):
        assert faults_in(result, read_record(result)) == []
    for record in cache.glob("store/steps/*.json"):
        for digest in load_record(record, StoredStep).blobs:
            assert sha256(cache / "store/blobs" / digest[:2] / digest) == digest


def _children():
    lists = Path("/proc/self/task").glob("*/children")
    return {int(pid) for path in lists for pid in path.read_text().split()}


@contextmanager
def leaving_nothing_running():
    """Whatever loses its parent within this becomes our child, in any session or namespace, and has to end."""
    prctl, before = ctypes.CDLL(None).prctl, _children()
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    try:
        yield
        deadline = time.monotonic() + SECONDS_TO_END
        while left := _children() - before:
            assert time.monotonic() < deadline, [Path(f"/proc/{pid}/cmdline").read_text() for pid in left]
            for pid in left:
                os.waitpid(pid, os.WNOHANG)
            time.sleep(0.02)
    finally:
        prctl(PR_SET_CHILD_SUBREAPER, 0)
        for pid in _children() - before:
            os.kill(pid, signal.SIGKILL)

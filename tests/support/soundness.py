"""When to bring a fault about, and what has to hold after any."""

import json
import os
import signal
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from support.workspace import sha256
from weightsmith.release.record import read_record
from weightsmith.release.verification import faults_in

SECONDS_TO_END = 20


@contextmanager
def stopped_in_a_step(process, cache):
    """Holds a run still just after its first step has got its output folder."""
    while not list(cache.glob("tmp/[!.]*")):
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.002)
    os.killpg(process.pid, signal.SIGSTOP)
    try:
        assert not list(cache.glob("store/steps/*"))
        yield
    finally:
        os.killpg(process.pid, signal.SIGCONT)


def assert_nothing_half_written(folder, cache):
    results = folder / "results"
    assert not list(results.rglob(".*"))
    for result in results.glob("*/*"):
        assert faults_in(result, read_record(result)) == []
    for record in cache.glob("store/steps/*.json"):
        for digest in json.loads(record.read_text())["outputs"].values():
            assert sha256(cache / "store/blobs" / digest[:2] / digest) == digest


def _processes_of(session, cache):
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            state, _, _, own_session = (process / "stat").read_text().rpartition(")")[2].split()[:4]
            command = (process / "cmdline").read_bytes()
            # Apptainer's helpers start sessions of their own.
            is_ours = int(own_session) == session or bytes(cache) in command + (process / "mountinfo").read_bytes()
            if is_ours and state != "Z":
                yield process.name, command


def assert_nothing_left_running(session, cache):
    deadline = time.monotonic() + SECONDS_TO_END
    while left := list(_processes_of(session, cache)):
        assert time.monotonic() < deadline, left
        time.sleep(0.05)

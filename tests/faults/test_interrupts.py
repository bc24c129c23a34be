"""Ctrl-C ends a run promptly and prints no traceback, whenever it comes."""

import os
import signal
import time
from pathlib import Path

import pytest

from support.workspace import PROGRAMS, finish

pytestmark = pytest.mark.containers

# Python runs this before any code of ours. The pause gives Snakemake time to take the signal, even on a busy machine.
PRESSES_CTRL_C = """
import os, signal, sys, time
if {argument!r} in sys.orig_argv:
    os.killpg(0, signal.SIGINT)
    time.sleep(1)
"""
# The pool of jobs has then started a thread, and has not yet noted it.
PRESSES_CTRL_C_AS_A_JOB_STARTS = """
import os, signal, threading, time, traceback
usual = threading.Thread.start
def start(thread):
    usual(thread)
    if any(frame.name == "run_single_job" for frame in traceback.extract_stack()):
        os.killpg(0, signal.SIGINT)
        time.sleep(1)
threading.Thread.start = start
"""


def start(workspace, llama):
    # Whoever started the tests may have had Ctrl-C ignored.
    user = workspace.after("env", "--default-signal=INT")
    return user.start(PROGRAMS / "weightsmith", "build", llama, "--name=m", "--to=gguf-f16")


@pytest.mark.parametrize(
    "seconds", [0, 1.5, *(pytest.param(each, marks=pytest.mark.release) for each in (0.5, 2.5, 3.5))]
)
def test_at_any_time_after_snakemake_is_started(workspace, llama, seconds):
    process = start(workspace, llama)
    while not Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.002)
    time.sleep(seconds)
    os.killpg(process.pid, signal.SIGINT)
    assert finish(process).refused().status == 130


@pytest.mark.parametrize("argument", ["weightsmith.host.snakemake.launcher", "weightsmith.host.steps.job_server"])
def test_while_python_itself_is_starting(workspace, llama, tmp_path, argument):
    (tmp_path / "sitecustomize.py").write_text(PRESSES_CTRL_C.format(argument=argument))
    run = finish(start(workspace.with_environment(PYTHONPATH=tmp_path), llama))
    assert run.refused().status == 130
    assert not list(workspace.cache.glob("store/steps/*"))


def test_while_the_thread_of_a_job_is_starting(workspace, llama, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(PRESSES_CTRL_C_AS_A_JOB_STARTS)
    assert finish(start(workspace.with_environment(PYTHONPATH=tmp_path), llama)).refused().status == 130
    assert not list(workspace.cache.glob("store/steps/*"))

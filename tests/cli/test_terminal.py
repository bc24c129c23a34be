"""What a run shows, on a terminal and off it."""

import fcntl
import os
import pty
import re
import struct
import termios
from contextlib import suppress

import pyte
import pytest

from support.workspace import PROGRAMS, edit

pytestmark = pytest.mark.containers

COLUMNS, LINES = 200, 50
CRASHES_EACH_JOB = """
import os, sys
if "weightsmith.host.steps.job_server" in sys.orig_argv:
    os.register_at_fork(after_in_child=lambda: os._exit(9))
"""


class Terminal:
    """A command on a real pseudo-terminal, and what an emulator makes of its output."""

    def __init__(self, workspace, *words):
        self._screen, self.seen = pyte.Screen(COLUMNS, LINES), ""
        self._stream = pyte.ByteStream(self._screen)
        self._pid, self._side = pty.fork()
        if not self._pid:
            fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", LINES, COLUMNS, 0, 0))
            os.chdir(workspace.folder)
            program = PROGRAMS / "weightsmith"
            os.execve(program, [program, *map(str, words)], workspace.variables() | {"TERM": "xterm"})

    @property
    def lines(self):
        return [line.rstrip() for line in self._screen.display if line.strip()]

    def watch(self, until=None):
        # Reading fails once the command has ended.
        with suppress(OSError):
            while not (until and re.search(until, self.seen)):
                self._stream.feed(os.read(self._side, 1 << 16))
                self.seen += "\n".join(self.lines) + "\n"

    def press_ctrl_c(self):
        os.write(self._side, b"\x03")

    def status(self):
        self.watch()
        os.close(self._side)
        assert not self._screen.cursor.hidden
        return os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])


def test_off_a_terminal_each_step_has_one_line_and_says_why_it_runs_again(workspace, llama):
    def steps(*flags):
        output = workspace.weightsmith("build", llama, "--name=m", "--to=ONNX-int4", "--no-eval", *flags).ok().output
        return re.sub(r"[\d.]+ s", "N s", output.partition("\nresult ")[0]).splitlines()

    assert steps() == ["m normalize: ran in N s", "m onnx-int4 convert: ran in N s"]
    assert steps("--set", "onnx.block_size=64") == [
        "m onnx-int4 convert: ran in N s, since options.onnx.block_size changed from 32 to 64"
    ]
    edit(llama / "config.json", '"rms_norm_eps": 1e-05', '"rms_norm_eps": 1e-06')
    assert steps("--set", "onnx.block_size=64")[1].endswith("since config.json of the source changed")


def test_a_dry_run_lists_each_job_once_and_builds_nothing(warm, llama):
    command = ("build", llama, "--name=m", "--to=f16", "--no-eval")
    *jobs, last = warm.weightsmith(*command, "-n").ok().output.splitlines()
    wanted = ("image convert", "m source", "m normalize", "m gguf-f16 convert", "m gguf-f16 release", "report")
    assert sorted(jobs) == sorted(f"{label}: to do" for label in wanted)
    assert last.startswith("jobs: 6 to do") and not warm.result("gguf-f16").exists()
    assert "localrule normalize:" in warm.weightsmith(*command, "--verbose").ok().output
    assert warm.weightsmith(*command, "-n").ok().output.startswith("Nothing to be done")


def test_an_error_comes_once_and_last_with_its_flag(workspace, llama):
    run = workspace.weightsmith(
        "build", llama, "--name=m", "--to=trtllm-fp16", "--no-eval", "--set=trtllm.tensor_parallel=3"
    )
    *_, error, flag = run.refused().output.splitlines()
    assert error.startswith("error: m trtllm-fp16") and run.output.count(error.split(": ", 2)[2]) == 1
    assert "--set trtllm.tensor_parallel=VALUE" in flag
    assert not re.search("CalledProcessError|rule |WorkflowError", run.output)


def test_a_job_that_crashes_is_still_an_error(workspace, llama, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(CRASHES_EACH_JOB)
    last = workspace.with_environment(PYTHONPATH=tmp_path).build(llama, "hf").refused().output.splitlines()[-1]
    assert last.startswith("error: m ") and "It ended without a message" in last


def test_a_terminal_has_a_live_view_that_leaves_only_the_steps_and_the_summary(workspace, llama):
    terminal = Terminal(workspace, "build", llama, "--name=m", "--to=f16", "--no-eval")
    assert terminal.status() == 0
    assert re.search(r"\d jobs done, \d to do .*\n.* m normalize .*0:00:0\d", terminal.seen)
    assert [line.split()[0] for line in terminal.lines][:3] == ["m", "m", "result"]
    assert terminal.lines[-1] == "steps: 2 ran, 0 cached"


def test_ctrl_c_on_a_terminal_blames_no_job(workspace, llama):
    terminal = Terminal(workspace, "build", llama, "--name=m", "--to=f16")
    terminal.watch(until=" m normalize ")
    terminal.press_ctrl_c()
    assert terminal.status() == 130
    assert terminal.lines[-1].startswith("interrupted:")
    assert not re.search("error|Traceback|to do", "\n".join(terminal.lines))

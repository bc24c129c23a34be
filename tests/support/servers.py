"""`weightsmith serve`, from its start to its end."""

import re
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
from openai import DefaultHttpxClient, OpenAI

from support.soundness import leaving_nothing_running
from support.workspace import PROGRAMS, Run


@contextmanager
def served(workspace, result, *flags, stop=signal.SIGINT, lines=None):
    """Gives an OpenAI client. Afterwards no process is left, nothing listens, and `lines` has all that was printed."""
    lines = [] if lines is None else lines
    with leaving_nothing_running():
        process = workspace.start(PROGRAMS / "weightsmith", "serve", result, "--port", "0", *flags)
        try:
            while not (url := re.search(r"serving \S+ at (http://127\.0\.0\.1:\d+/v1)", "".join(lines[-1:]))):
                lines.append(process.stdout.readline())
                assert lines[-1], "".join(lines)
            with OpenAI(base_url=url[1], api_key="none", http_client=DefaultHttpxClient(trust_env=False)) as client:
                yield client
        finally:
            process.send_signal(stop)
            lines.append(output := process.communicate()[0])
    assert "Traceback" not in output, output
    assert process.returncode == (-stop if stop == signal.SIGKILL else 0), output


def _of_own_processes(file, process):
    for listing in Path(f"/proc/{process}/task").glob("*/children"):
        with suppress(FileNotFoundError, ProcessLookupError):
            for child in listing.read_text().split():
                yield Path(f"/proc/{child}/{file}").read_text(errors="replace")
                yield from _of_own_processes(file, child)


def own_command_lines(process="self"):
    """Of all the processes below this one."""
    return (line.replace("\0", " ") for line in _of_own_processes("cmdline", process))


def own_environments():
    """Each variable of those processes, as NAME=VALUE."""
    return (each for variables in _of_own_processes("environ", "self") for each in variables.split("\0"))


def properties(client):
    """What llama-server says of itself."""
    return httpx2.get(str(client.base_url).replace("/v1/", "/props"), trust_env=False).json()


def chat(workspace, result, typed, *flags):
    done = subprocess.run(
        [PROGRAMS / "weightsmith", "chat", result, *flags],
        cwd=workspace.folder,
        env=workspace.variables(),
        input=typed,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return Run(done.returncode, done.stdout)

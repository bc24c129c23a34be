"""Runs other programs: the helpers that install and pack environments, and containers."""

import marshal
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from weightsmith.base.errors import UserError

GUARD = Path(__file__).parent / "steps/guard.py"


@contextmanager
def guarded(command: Sequence[str], environment: Mapping[str, str], folder: Path) -> Iterator["subprocess.Popen[str]"]:
    """Starts a command so that nothing of it outlives this block or this process. `stdout` has both its outputs."""
    theirs, ours = os.pipe()
    with os.fdopen(ours, "wb") as lifeline:
        with os.fdopen(theirs, "rb") as stdin:
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", str(GUARD), *command],
                cwd=folder,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                start_new_session=True,
            )
        try:
            marshal.dump(dict(environment), lifeline)
            lifeline.flush()
            yield process
        finally:
            lifeline.close()
            process.wait()
            if process.stdout:
                process.stdout.close()


def run_program(command: Sequence[str | Path], failure: str, env: Mapping[str, str] | None = None) -> str:
    """Runs a program and returns its output. `failure` opens the message if it does not succeed."""
    done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        last_lines = "\n".join((done.stderr or done.stdout).strip().splitlines()[-12:])
        raise UserError(f"{failure}\n{last_lines}")
    return done.stdout

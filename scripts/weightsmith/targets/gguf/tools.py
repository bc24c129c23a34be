"""Runs one of llama.cpp's programs, with its output in the step's log."""

import re
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

from weightsmith.base.errors import UserError


def run_tool(command: Sequence[str | Path], remedy: str, watch: Callable[[str], None]) -> None:
    """Runs the program, and shows `watch` each line that it prints. A failure ends with the `remedy`."""
    last_lines: deque[str] = deque(maxlen=8)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as process:
        for line in process.stdout or ():
            print(line, end="", file=sys.stderr)
            last_lines.append(line.strip())
            watch(line)
    if process.returncode:
        causes = [line for line in last_lines if re.search("error|fail|need", line, re.IGNORECASE)]
        cause = " ".join(causes) or f"exit status {process.returncode}"
        raise UserError(f"{command[0]} failed: {cause}\n{remedy}")

"""A step's side of the contract with the runner: `python -m weightsmith.base.step` in a job folder.

The folder holds job.json, the inputs under in/, an empty out/ and a scratch folder tmp/. All paths
are relative to it, so nothing that a tool records depends on where the step ran.
"""

import gc
import importlib
import json
import re
import resource
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from weightsmith.base import outputs
from weightsmith.base.disk import LackOfSpace
from weightsmith.base.errors import UserError

JOB_FILE = "job.json"
FAILURE_FILE = "tmp/failure.json"
MEMORY_FILE = "tmp/peak-memory.txt"
DIGESTS_FILE = "tmp/digests.json"
NOTES_FILE = "tmp/notes.json"
PROGRESS_MARK = "progress: "
SECONDS_BETWEEN_REPORTS = 5.0
OBJECTS_BETWEEN_COLLECTIONS = 100_000


@dataclass(frozen=True)
class Job:
    params: dict[str, Any]
    threads: int
    inputs: Path = Path("in")
    output: Path = Path("out")
    scratch: Path = Path("tmp")


@dataclass(frozen=True)
class Failure:
    message: str
    needed_bytes: int | None = None
    """Where the step lacks disk space. Only the host knows which disk that is to the user."""


class Progress:
    """Reports to the terminal, through the runner, once the work has lasted a few seconds."""

    def __init__(self, activity: str, total: int) -> None:
        self._activity, self._total, self._done = activity, max(total, 1), 0
        self._reported = time.monotonic()

    def advance(self, amount: int = 1) -> None:
        """Counts this much more of the total as done."""
        self.reach(self._done + amount)

    def reach(self, done: int) -> None:
        """Sets how much of the total is done, and reports it if the last report is old enough."""
        self._done = done
        if time.monotonic() - self._reported >= SECONDS_BETWEEN_REPORTS:
            self._reported = time.monotonic()
            print(f"{PROGRESS_MARK}{self._activity} {min(done / self._total, 1):.0%}", flush=True)


def main() -> int:
    """Runs the step that job.json names, and leaves its digests and peak memory, or its failure, for the host."""
    # At its default rate, the collector takes a fifth of the time of importing PyTorch.
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    description = json.loads(Path(JOB_FILE).read_text())
    try:
        module = importlib.import_module(description["module"])
        module.run(Job(description["params"], description["threads"]))
    except UserError as error:
        failure = Failure(str(error), error.needed if isinstance(error, LackOfSpace) else None)
        Path(FAILURE_FILE).write_text(json.dumps(asdict(failure)))
        return 1
    declared = {"written": outputs.written, "linked": outputs.linked, "unwritten": outputs.unwritten}
    Path(DIGESTS_FILE).write_text(json.dumps(declared))
    Path(MEMORY_FILE).write_text(str(_peak_memory()))
    return 0


def _peak_memory() -> int:
    """The largest resident set, in bytes. getrusage would count what the runner had when it started us."""
    own = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * max(int(own[1]) if own else 0, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)


if __name__ == "__main__":
    status = main()
    # Spares the interpreter a last walk over everything that was imported.
    gc.freeze()
    sys.exit(status)

"""Turns the way in which a step has ended into an error for the user."""

import re
import shutil
import signal
from collections.abc import Sequence
from pathlib import Path

from weightsmith.base.disk import LackOfSpace
from weightsmith.base.errors import UserError
from weightsmith.base.step import Failure
from weightsmith.host.disk_faults import LEAST_FREE_BYTES, tells_of_full_disk
from weightsmith.host.locations import cache_folder

# As Python, numpy, PyTorch, C++, ONNX Runtime, CUDA and TensorRT say it.
LACK_OF_MEMORY = re.compile(
    r"MemoryError|out[ _]?of[ _]?memory|bad_alloc|cudaErrorMemoryAllocation"
    r"|(can't|cannot|unable to|failed to) allocate",
    re.IGNORECASE,
)
# A tool often names the cause some lines before it gives up.
LAST_LINES = 30


class OutOfMemory(UserError):
    """A cluster retries such a job with more."""


def step_error(status: int, failure: Failure | None, last_lines: Sequence[str], output: Path, log: str) -> UserError:
    """Returns the error that explains a failed step: its own message, a lack of disk or memory, or its last line."""
    last_line = last_lines[-1] if last_lines else ""
    if failure and failure.needed_bytes:
        return LackOfSpace(cache_folder(), failure.needed_bytes)
    # By then a step may be unable even to say so.
    if tells_of_full_disk(last_line) or shutil.disk_usage(output).free < LEAST_FREE_BYTES:
        return LackOfSpace(cache_folder())
    if not failure and status in (-signal.SIGKILL, 128 + signal.SIGKILL):
        return OutOfMemory(f"The step was killed, most likely for lack of memory. Its output is in {log}.")
    if failure and LACK_OF_MEMORY.search(failure.message):
        return OutOfMemory(f"The step ran out of memory. {failure.message}")
    if cause := next(filter(LACK_OF_MEMORY.search, reversed(last_lines)), None):
        said = f" {failure.message}" if failure else ""
        return OutOfMemory(f"The step ran out of memory ({cause:.200}). Its output is in {log}.{said}")
    if failure:
        return UserError(failure.message)
    return UserError(f"The step ended with status {status}. Its output is in {log}, and ends: {last_line:.400}")

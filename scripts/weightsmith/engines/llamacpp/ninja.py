"""What both builds of llama.cpp, for our image and for a device, need to know of Ninja."""

import re

# What the largest group of files takes.
BYTES_A_JOB = 2 << 30


def parallel_jobs(threads: int, memory_bytes: int) -> int:
    """Returns how many compilers fit the cores and the memory."""
    return max(1, min(threads, memory_bytes // BYTES_A_JOB))


def percent_done(line: str) -> int | None:
    """Returns the progress that a line of Ninja's output shows, if it shows any."""
    count = re.match(r"\[(\d+)/(\d+)\]", line)
    return 100 * int(count[1]) // int(count[2]) if count else None

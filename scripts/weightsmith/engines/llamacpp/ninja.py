"""What both builds of llama.cpp, for our image and for a device, need to know of Ninja."""

import re

# What the largest group of C++ files takes, and the largest CUDA file.
BYTES_A_JOB = 2 << 30
BYTES_A_CUDA_JOB = 3 << 28


def parallel_jobs(threads: int, memory_bytes: int, bytes_a_job: int = BYTES_A_JOB) -> int:
    """Returns how many compilers fit the cores and the memory."""
    return max(1, min(threads, memory_bytes // bytes_a_job))


def percent_done(line: str) -> int | None:
    """Returns the progress that a line of Ninja's output shows, if it shows any."""
    count = re.match(r"\[(\d+)/(\d+)\]", line)
    return 100 * int(count[1]) // int(count[2]) if count else None

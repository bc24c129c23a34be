"""What a step asks of a scheduler: by its model's size, and twice as much on each retry."""

from collections.abc import Callable
from typing import Any

from weightsmith.host.plan.plan import Plan

MOST_THREADS = 16
LEAST_MINUTES = 20
LEAST_DISK_MB = 1000
# The output, and as much again in scratch files.
DISK_TIMES_SIZE = 2


def threads_by_size(plan: Plan, bytes_a_thread: int = 10**9) -> Callable[[Any], int]:
    """Returns the threads of a short step. For a small model most of it runs on one, so others can run beside it."""
    return lambda wildcards: min(1 + plan.models[wildcards.model].size // bytes_a_thread, MOST_THREADS)


def needs(
    plan: Plan,
    memory_mb: int,
    times_size: float = 0,
    *,
    upstream: float = 0,
    minutes_a_gb: int = 3,
    least_minutes: int = LEAST_MINUTES,
) -> dict[str, Any]:
    """Returns a rule's memory, disk and time, each a function of the model's size and of the attempt.

    `upstream` is the memory, in sizes of the model, that comes on top where an upstream converter holds it whole.
    """

    def memory(wildcards: Any, attempt: int) -> int:
        on_top = upstream if plan.models[wildcards.model].goes_upstream else 0
        return growing(memory_mb, times_size + on_top)(wildcards, attempt)

    def growing(least: int, for_each_mb: float) -> Callable[[Any, int], int]:
        def amount(wildcards: Any, attempt: int) -> int:
            return int(least + for_each_mb * plan.models[wildcards.model].size / 1e6) << (attempt - 1)

        return amount

    return {
        "mem_mb": memory,
        "disk_mb": growing(LEAST_DISK_MB, DISK_TIMES_SIZE),
        "runtime": growing(least_minutes, minutes_a_gb / 1000),
        "heavy": 1,
    }

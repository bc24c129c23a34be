"""What a step asks of a scheduler: by its model's size, and twice as much on each retry."""

import os
from collections.abc import Callable
from typing import Any

from weightsmith.host.plan.plan import Plan
from weightsmith.host.plan.site import CLUSTER

MOST_THREADS = 16
SMALL_MACHINE_CORES = 8
# On up to so many, the gate's short steps are done on one thread by the time that the quality is measured.
FEW_CORES = 4
SMALL_MODEL_BYTES = 10**9
# By the model's bytes.
MATMUL_THREADS = {0: 16, 10**9: 32, 4 * 10**9: 64}
# That of a source behind URLs.
SIZE_IF_UNKNOWN = 8 * 10**9
# Downloads and llama.cpp's compiler claim no core, since a step that wants all would wait for them. They claim one of
# these instead, and a step that measures speed claims them all.
BACKGROUND_JOBS = 4
LEAST_MINUTES = 20
LEAST_DISK_MB = 1000
# The output, and as much again in scratch files.
DISK_TIMES_SIZE = 2


def threads_by_size(plan: Plan, bytes_a_thread: int = 10**9, least: int = 1) -> Callable[[Any], int]:
    """Returns the threads of a short step. For a small model most of it runs on one, so others can run beside it."""

    def threads(wildcards: Any) -> int:
        on_a_small_machine = 1 + _size(plan, wildcards) // bytes_a_thread
        wanted = on_a_small_machine * max(all_cores(plan) // SMALL_MACHINE_CORES, 1)
        return max(min(wanted, MOST_THREADS), least)

    return threads


def threads_for_matmuls(plan: Plan) -> Callable[[Any], int]:
    """Returns the threads of a long step. A larger model has larger matrices, which keep more of them busy."""

    def threads(wildcards: Any) -> int:
        size = _size(plan, wildcards)
        wanted = max(count for least_size, count in MATMUL_THREADS.items() if size >= least_size)
        return MOST_THREADS if plan.site.profile == CLUSTER else wanted

    return threads


def all_cores(plan: Plan) -> int:
    """Returns this machine's cores, or on a cluster as many as a job may ask for. Snakemake caps that at --cores."""
    return MOST_THREADS if plan.site.profile == CLUSTER else len(os.sched_getaffinity(0))


def all_background(plan: Plan) -> int:
    """Returns what a timed step claims so that no download or compiler runs beside it. A cluster's node has none."""
    return 0 if plan.site.profile == CLUSTER else BACKGROUND_JOBS


def beside_others(plan: Plan) -> int:
    """Returns the threads of a short step that should not wait for one which holds all cores. A queue needs one."""
    return int(plan.site.profile == CLUSTER)


def is_small(plan: Plan, wildcards: Any) -> bool:
    """Tells whether the job's model is so small that its short steps spend much of their time on starting."""
    return _size(plan, wildcards) <= SMALL_MODEL_BYTES


def threads_for_gaps(plan: Plan, bytes_a_thread: int, *, at_any_size: bool = False) -> Callable[[Any], int]:
    """Returns 0 for a small model on few cores, so that the step runs beside a longer one. Otherwise by its size."""

    def threads(wildcards: Any) -> int:
        if all_cores(plan) <= FEW_CORES and (at_any_size or is_small(plan, wildcards)):
            return 0
        return threads_by_size(plan, bytes_a_thread)(wildcards)

    return threads


def in_background(wildcards: Any, threads: int) -> int:
    """Returns the resource `background` of a step: 1 if it claims no core."""
    return int(not threads)


def _size(plan: Plan, wildcards: Any) -> int:
    return plan.models[wildcards.model].size or SIZE_IF_UNKNOWN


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

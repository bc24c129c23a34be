"""Who may use the cache when: any number of runs at once, or one `weightsmith cache` command alone."""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from weightsmith.host.files import mutex
from weightsmith.host.locations import cache_folder
from weightsmith.host.store.promises import EVERYTHING_LOCK, holding_promises

# Holds the cache's path in the processes of a run that is using it.
ADMITTED_VARIABLE = "WEIGHTSMITH_CACHE_IN_USE"
WAITING_FOR_UPKEEP = "Waiting for `weightsmith cache`."
WAITING_FOR_RUNS = "Waiting for the runs that use this cache to end."
# New runs pass this one, and upkeep holds it while it waits for those that are in.
DOOR_LOCK = "upkeep.lock"
# Every run and job holds this one. It has the name under which `cache gc` of release 0.2.0 takes it too.
RUNS_LOCK = "queue.lock"


@contextmanager
def run_in_cache() -> Iterator[None]:
    """Holds the cache for a command or a run. It queues behind upkeep, which would else never start on a busy cache."""
    share_with_group()
    before = os.environ.get(ADMITTED_VARIABLE, "")
    # A run that a command has started must not queue: the upkeep is waiting for that command.
    if before != str(cache_folder()):
        with suppress(OSError), mutex(cache_folder() / DOOR_LOCK, shared=True, waiting=WAITING_FOR_UPKEEP):
            pass
    with job_in_cache():
        os.environ[ADMITTED_VARIABLE] = str(cache_folder())
        try:
            yield
        finally:
            os.environ[ADMITTED_VARIABLE] = before


@contextmanager
def job_in_cache() -> Iterator[None]:
    """Holds the cache for a job whose run is already in. A job can outlive its run, in a cluster's queue."""
    share_with_group()
    with ExitStack() as held:
        # Where this can't be written, neither can the promises, and so the job holds their lock of everything.
        with suppress(OSError):
            held.enter_context(mutex(cache_folder() / RUNS_LOCK, shared=True, waiting=WAITING_FOR_UPKEEP))
        with holding_promises():
            yield


@contextmanager
def alone_in_cache() -> Iterator[None]:
    """Holds the cache for upkeep: it lets no new run in, and waits for those that are in to end."""
    share_with_group()
    with ExitStack() as held:
        for name in (DOOR_LOCK, RUNS_LOCK, EVERYTHING_LOCK):
            held.enter_context(mutex(cache_folder() / name, waiting=WAITING_FOR_RUNS))
        yield


@contextmanager
def sharing_with_group() -> Iterator[None]:
    """Widens the umask for this block alone, since the jobs of a user's workflow would inherit it."""
    os.umask(before := os.umask(0o077))
    share_with_group()
    try:
        yield
    finally:
        os.umask(before)


def share_with_group() -> None:
    """Widens the umask in a cache that its group may write, so that everything in it stays so."""
    with suppress(OSError):
        if cache_folder().stat().st_mode & stat.S_IWGRP:
            os.umask(os.umask(0o077) & ~stat.S_IRWXG)

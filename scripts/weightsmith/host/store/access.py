"""Who may use the cache when: any number of runs at once, or one `weightsmith cache` command alone."""

import os
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from weightsmith.host.files import mutex
from weightsmith.host.locations import cache_folder

# Holds the cache's path in the processes of a run that is using it.
ADMITTED_VARIABLE = "WEIGHTSMITH_CACHE_IN_USE"
WAITING_FOR_UPKEEP = "Waiting for `weightsmith cache`."
WAITING_FOR_RUNS = "Waiting for the runs that use this cache to end."


@contextmanager
def run_in_cache() -> Iterator[None]:
    """Holds the cache for a command or a run. It queues behind upkeep, which would else never start on a busy cache."""
    _share_with_group()
    before = os.environ.get(ADMITTED_VARIABLE, "")
    # A run that a command has started must not queue: the upkeep is waiting for that command.
    if before != str(cache_folder()):
        with suppress(OSError), mutex(cache_folder() / "queue.lock", shared=True, waiting=WAITING_FOR_UPKEEP):
            pass
    with job_in_cache():
        os.environ[ADMITTED_VARIABLE] = str(cache_folder())
        try:
            yield
        finally:
            os.environ[ADMITTED_VARIABLE] = before


def job_in_cache() -> AbstractContextManager[None]:
    """Holds the cache for a job whose run is already in. A job can outlive its run, in a cluster's queue."""
    _share_with_group()
    return mutex(cache_folder() / "in-use.lock", shared=True, waiting=WAITING_FOR_UPKEEP)


@contextmanager
def alone_in_cache() -> Iterator[None]:
    """Holds the cache for upkeep: it lets no new run in, and waits for those that are in to end."""
    _share_with_group()
    with (
        mutex(cache_folder() / "queue.lock", waiting=WAITING_FOR_RUNS),
        mutex(cache_folder() / "in-use.lock", waiting=WAITING_FOR_RUNS),
    ):
        yield


def _share_with_group() -> None:
    """Widens the umask in a cache that its group may write, so that everything in it stays so."""
    with suppress(OSError):
        if cache_folder().stat().st_mode & stat.S_IWGRP:
            os.umask(os.umask(0o077) & ~stat.S_IRWXG)

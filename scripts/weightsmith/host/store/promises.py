"""What the runs under way have been promised, and so must stay in the cache: blobs, steps and images, by their names.

Each run has a folder of promises, which counts while the run or any of its jobs holds the flock in it. So it needs no
clock, works between machines, and lapses when the run is killed. Promise a thing first, and then look whether it is
there: it can't go between the two.
"""

import math
import os
import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from weightsmith.host.files import is_free, mutex
from weightsmith.host.locations import cache_folder

# Names the folder of promises in the processes of a run.
PROMISES_VARIABLE = "WEIGHTSMITH_PROMISES"
HOLDER_LOCK = "lock"
LIST_PREFIX = "inputs-"
# Shared while a promise is made, and exclusive while something is dropped.
TURNS_LOCK = "promises.lock"
# Held by a run that can't say what it needs: on a cache that it can't write, or of release 0.2.0 or earlier.
EVERYTHING_LOCK = "in-use.lock"


@dataclass
class _Holding:
    """This process's share in a run's promises."""

    folder: Path
    is_owner: bool
    locks: ExitStack = field(default_factory=ExitStack)
    names: set[str] = field(default_factory=set)
    has_everything: bool = False
    list_name: str = field(default_factory=lambda: f"{LIST_PREFIX}{uuid.uuid4().hex}")


_holding: _Holding | None = None


@dataclass(frozen=True)
class Promised:
    names: set[str]
    since: float
    """When the oldest of the runs under way began."""


def promises_folder() -> Path:
    """Returns where the runs list what they were promised."""
    return cache_folder() / "promises"


@contextmanager
def holding_promises() -> Iterator[None]:
    """Keeps what is promised within this block. A process that a run has started joins that run's promises."""
    global _holding
    if _holding:
        yield
        return
    inherited = os.environ.get(PROMISES_VARIABLE, "")
    name = os.environ[PROMISES_VARIABLE] = inherited or uuid.uuid4().hex
    holding = _holding = _Holding(promises_folder() / name, is_owner=not inherited)
    try:
        with holding.locks:
            with _writing(holding):
                holding.locks.enter_context(mutex(holding.folder / HOLDER_LOCK, shared=True))
                # For those who can't make it.
                (cache_folder() / EVERYTHING_LOCK).open("a").close()
            yield
    finally:
        _holding, os.environ[PROMISES_VARIABLE] = None, inherited
        if holding.is_owner:
            shutil.rmtree(holding.folder, ignore_errors=True)


def promise(*names: str) -> None:
    """Keeps these in the cache until the run ends. Each is an empty file, which a full disk can still take."""
    if _holding and (fresh := set(names) - _holding.names):
        with _writing(_holding):
            for name in fresh:
                (_holding.folder / name).touch()
            _holding.names |= fresh


def promise_inputs(names: Collection[str]) -> None:
    """Keeps these in the cache in the place of those that this process last gave. One file has them, however many."""
    if _holding:
        with _writing(_holding):
            (_holding.folder / _holding.list_name).write_text("\n".join(names))


def withdraw_promises() -> None:
    """Gives up all that this run was promised, unless it belongs to a command that goes on after it."""
    if _holding and _holding.is_owner:
        _holding.names.clear()
        with _writing(_holding):
            for path in _holding.folder.iterdir():
                if path.name != HOLDER_LOCK:
                    path.unlink()


@contextmanager
def _writing(holding: _Holding) -> Iterator[None]:
    """Waits until nothing is being dropped. If the block can't write, the process holds the whole cache instead."""
    with ExitStack() as turn:
        with suppress(OSError):
            turn.enter_context(mutex(cache_folder() / TURNS_LOCK, shared=True))
        try:
            yield
        except OSError:
            if not holding.has_everything:
                holding.locks.enter_context(mutex(cache_folder() / EVERYTHING_LOCK, shared=True))
                holding.has_everything = True


@contextmanager
def no_new_promises() -> Iterator[None]:
    """Holds the cache for dropping. Raises BlockingIOError while a process has been promised all of it."""
    with mutex(cache_folder() / TURNS_LOCK), mutex(cache_folder() / EVERYTHING_LOCK, wait=False):
        remove_lapsed_promises()
        yield


def remove_lapsed_promises() -> None:
    """Removes the folders of runs that were killed."""
    for folder in promises_folder().glob("*"):
        if is_free(folder / HOLDER_LOCK):
            shutil.rmtree(folder, ignore_errors=True)


def read_promises() -> Promised:
    """Returns what the runs under way have been promised. Outside `no_new_promises`, they may add to it at once."""
    names, starts = set[str](), [math.inf]
    for folder in promises_folder().glob("*"):
        # Its run has just ended.
        with suppress(FileNotFoundError):
            if not is_free(folder / HOLDER_LOCK):
                starts.append((folder / HOLDER_LOCK).stat().st_mtime)
                for path in folder.iterdir():
                    names.update(path.read_text().split() if path.name.startswith(LIST_PREFIX) else [path.name])
    return Promised(names, min(starts))

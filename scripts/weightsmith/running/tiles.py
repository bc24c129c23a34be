"""Shares work among threads in tiles. Their sizes follow from the work alone, so no sum depends on the threads."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from typing import TypeVar

Tile = TypeVar("Tile")


def tiles(stop: int, size: int, start: int = 0) -> list[slice]:
    """Cuts a range into slices of this size. The last may be shorter."""
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]


def even_tiles(count: int, largest: int) -> list[slice]:
    """Cuts a range into one tile or an even number of similar ones, so that no worker is left with the last alone."""
    if count <= largest:
        return [slice(0, count)]
    number = 2 * -(-count // (2 * largest))
    # BLAS works on multiples of 16.
    return tiles(count, 16 * -(-count // (16 * number)))


def for_each(work: Callable[[Tile], object], all_tiles: Iterable[Tile], pool: Executor | None) -> None:
    """Does the work on every tile: in this thread alone, if there is no pool."""
    for _ in (pool.map if pool else map)(work, all_tiles):
        pass

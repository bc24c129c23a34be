"""Drops from the cache while runs use it: to stay within its limit, and to make room for a job."""

import math
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from weightsmith.base.errors import readable_size
from weightsmith.host.disk_faults import LEAST_FREE_BYTES
from weightsmith.host.files import existing_part_of, mutex
from weightsmith.host.images.llamacpp.source import locked_source
from weightsmith.host.images.packages import DOWNLOADED_PACKAGES, PACKAGES, PACKAGES_LOCK
from weightsmith.host.locations import cache_folder
from weightsmith.host.store.access import sharing_with_group
from weightsmith.host.store.downloads import irreplaceable, without_irreplaceable
from weightsmith.host.store.inventory import SCRATCH_PREFIX, Entry, Inventory, is_own, take_inventory
from weightsmith.host.store.limit import chosen_limit, limit_for
from weightsmith.host.store.promises import EVERYTHING_LOCK, no_new_promises, read_promises
from weightsmith.host.store.ranking import choose, groups_of
from weightsmith.host.store.removal import Removed

# The most valuable entries keep this share of the limit, however much the runs under way take.
SHARE_ALWAYS_KEPT = 0.1
# What a job asks for is the least that it needs.
SHARE_BEYOND_NEED = 0.25
LEAST_TRY_BYTES = 1e9
# For the clocks of several machines. A scratch folder is left over if it is this much older than every run.
SCRATCH_MARGIN_SECONDS = 600

Goal = Callable[[int, int], float]
"""Takes the bytes that count against the limit and those of them that can go now. Returns how many should."""


@dataclass(frozen=True)
class Room:
    is_worth_a_try: bool
    line: str
    """What was dropped, or nothing."""


def counted_bytes(inventory: Inventory) -> int:
    """Returns the bytes that count against the limit: all that can go once no run needs it."""
    return groups_of(inventory, irreplaceable(inventory) | _needed_offline()).total()


def keep_within_limit(*, drops_packages: bool) -> str:
    """Drops what is past the limit, and returns a line that says what, or nothing."""
    removed, limit = Removed(), math.inf

    def excess(counted: int, droppable: int) -> float:
        nonlocal limit
        limit = limit_for(counted)
        return min(counted - limit, droppable - limit * SHARE_ALWAYS_KEPT)

    if chosen_limit() != math.inf:
        with _turn_to_drop():
            if drops_packages:
                _drop_packages(removed)
            _drop(excess, removed)
    return _line(removed, f"to stay within its limit of {readable_size(limit)}" if removed.kinds else "")


def make_room(folder: Path, needed: int | None) -> Room:
    """Frees the bytes that a job needs on a folder's disk, or more if it can't say. No step goes in vain."""
    cache, removed = cache_folder(), Removed()
    if chosen_limit() == math.inf or not _is_on_disk_of_cache(folder):
        return Room(False, "")

    def shortfall(counted: int, droppable: int) -> float:
        disk = shutil.disk_usage(cache)
        if needed is None:
            # The job has filled what was free, so the next try gets twice that.
            return max(min(disk.free, counted / 2), min(disk.total / 10, LEAST_TRY_BYTES)) - removed.freed_bytes
        missing = needed - disk.free
        return missing + needed * SHARE_BEYOND_NEED if 0 < missing <= droppable else 0

    enough = needed or shutil.disk_usage(cache).free + LEAST_FREE_BYTES
    with _turn_to_drop():
        # Another job may have lacked space at the same moment.
        if shutil.disk_usage(cache).free >= enough:
            return Room(True, "")
        _drop_packages(removed)
        _drop(shortfall, removed)
    has_room = bool(removed.freed_bytes) if needed is None else shutil.disk_usage(cache).free >= needed
    return Room(has_room, _line(removed, "to make room"))


@contextmanager
def _turn_to_drop() -> Iterator[None]:
    with ExitStack() as held:
        held.enter_context(sharing_with_group())
        # Then nothing can be removed either.
        with suppress(OSError):
            held.enter_context(mutex(cache_folder() / "dropping.lock"))
        yield


def _is_on_disk_of_cache(folder: Path) -> bool:
    # The folder may have been a draft.
    return cache_folder().exists() and existing_part_of(folder).stat().st_dev == cache_folder().stat().st_dev


def _drop(goal: Goal, removed: Removed) -> None:
    """Chooses at leisure, since that may ask the Hub. Then it holds up new promises, and looks again."""
    # A cache that can't be written, or that a run holds as a whole, stays as it is.
    with suppress(OSError):
        inventory = take_inventory()
        in_use = _in_use(inventory)

        def choice(staying: set[str]) -> set[Entry]:
            staying = staying | _needed_offline()
            groups = groups_of(inventory, staying | in_use)
            return choose(groups, goal(groups_of(inventory, staying).total(), groups.total()))

        if chosen := {(each.path, each.used_at) for each in without_irreplaceable(inventory, choice)}:
            with no_new_promises():
                current = take_inventory()
                staying = _in_use(current) | _needed_offline()
                going = [each for each in current.entries if (each.path, each.used_at) in chosen]
                removed.remove_entries(current, [each for each in going if each.name not in staying], staying)


def _in_use(inventory: Inventory) -> set[str]:
    promised = read_promises()
    scratch = (entry for entry in inventory.entries if entry.name.startswith(SCRATCH_PREFIX))
    return promised.names | {each.name for each in scratch if each.used_at > promised.since - SCRATCH_MARGIN_SECONDS}


def _needed_offline() -> set[str]:
    """llama.cpp's source, which `snakemake images` stores without a record."""
    return {locked_source()["sha256"]}


def _drop_packages(removed: Removed) -> None:
    """Drops the packages that images are installed from, unless an image is being built."""
    packages = cache_folder() / PACKAGES
    folders = [*filter(Path.exists, map(packages.joinpath, DOWNLOADED_PACKAGES)), *packages.glob(f"{SCRATCH_PREFIX}*")]
    if folders and is_own(PACKAGES):
        with suppress(OSError), mutex(packages / PACKAGES_LOCK, wait=False):
            # Only a look, since every job that starts meanwhile would wait for this lock.
            with mutex(cache_folder() / EVERYTHING_LOCK, wait=False):
                pass
            for folder in folders:
                removed.remove(folder)
            removed.has_packages = True


def _line(removed: Removed, purpose: str) -> str:
    things = [f"{count} {kind}{'s' if count > 1 else ''}" for kind, count in removed.kinds.most_common()]
    things += ["the packages that the images were built from"] if removed.has_packages else []
    if not things:
        return ""
    listed = " and ".join(filter(None, [", ".join(things[:-1]), things[-1]]))
    return f"cache: dropped {listed} ({readable_size(removed.freed_bytes)}) {purpose}".rstrip() + "."

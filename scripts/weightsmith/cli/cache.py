"""`weightsmith cache`, with `info`, `limit`, `verify` and `gc`."""

import math
from argparse import Namespace

from tabulate import tabulate

from weightsmith.base.amounts import AGE_UNITS, SIZE_UNITS, parse_amount
from weightsmith.base.errors import UserError, readable_size
from weightsmith.host.files import size_of
from weightsmith.host.locations import cache_folder
from weightsmith.host.store import store, upkeep
from weightsmith.host.store.access import alone_in_cache, share_with_group
from weightsmith.host.store.downloads import irreplaceable
from weightsmith.host.store.inventory import Inventory, take_inventory
from weightsmith.host.store.limit import chosen_limit, limit_for, set_limit
from weightsmith.host.store.removal import Removed
from weightsmith.host.store.trimming import counted_bytes, keep_within_limit

PARTS = ("store", "images", "tools", "packages", "timings", "downloads", "tmp")


def run(arguments: Namespace) -> int:
    """Shows the cache's size, sets its limit, checks its files, or removes those that are worth least."""
    if arguments.action == "verify":
        return _verify()
    if arguments.action == "gc":
        return _collect(arguments)
    if arguments.action == "limit":
        return _limit(arguments.size)
    return _info()


def _collect(arguments: Namespace) -> int:
    max_bytes = _amount(arguments.max_size, SIZE_UNITS, "--max-size", "50GB")
    max_seconds = _amount(arguments.max_age, AGE_UNITS, "--max-age", "30d or 12h")
    with alone_in_cache():
        removed = upkeep.collect(max_bytes, max_seconds, any_download=arguments.any_download)
    print(f"freed {readable_size(removed.freed_bytes)}")
    if removed.linked_bytes:
        print(f"{readable_size(removed.linked_bytes)} more will be free once the results that link to it are deleted")
    if not arguments.any_download and min(max_bytes, max_seconds) < math.inf:
        _tell_of_downloads(take_inventory())
    return 0


def _limit(size: str | None) -> int:
    if size is not None:
        share_with_group()
        set_limit(size)
        if line := keep_within_limit(drops_packages=False):
            print(line)
    _tell_of_limit(take_inventory())
    return 0


def _info() -> int:
    print(f"{cache_folder()}: {len(list(store.all_records()))} steps in {len(list(store.all_blobs()))} blobs")
    rows = [(part, readable_size(size_of(cache_folder() / part))) for part in PARTS]
    print(tabulate(rows, tablefmt="plain", colalign=("left", "right")))
    inventory = take_inventory()
    _tell_of_limit(inventory)
    if linked := sum(inventory.sizes[digest] for digest in inventory.linked):
        print(f"kept: {readable_size(linked)} that results link to")
    _tell_of_downloads(inventory)
    return 0


def _tell_of_limit(inventory: Inventory) -> None:
    counted = counted_bytes(inventory)
    if (limit := limit_for(counted)) == math.inf:
        print(f"limit: none, so nothing is dropped. {readable_size(counted)} could be.")
    else:
        origin = "" if chosen_limit() is not None else ", the default for this disk"
        print(f"limit: {readable_size(limit)}{origin}. {readable_size(counted)} count against it.")


def _tell_of_downloads(inventory: Inventory) -> None:
    names = irreplaceable(inventory)
    if size := inventory.bytes_of({part for entry in inventory.entries if entry.name in names for part in entry.parts}):
        print(
            f"kept: {readable_size(size)} of downloads that may not be had again. "
            "`weightsmith cache gc --max-size SIZE --any-download` removes those too."
        )


def _verify() -> int:
    with alone_in_cache():
        count = len(list(store.all_blobs()))
        damaged = list(upkeep.damaged_files())
        for path in damaged:
            Removed().remove(path)
            print(f"damaged, and removed so that the next run rebuilds it: {path}")
    print(f"{count} blobs and the images checked, {len(damaged)} damaged")
    return 1 if damaged else 0


def _amount(text: str | None, units: dict[str, int], flag: str, example: str) -> float:
    if text is None:
        return math.inf
    if (amount := parse_amount(text, units)) is None:
        raise UserError(f"{flag} is `{text}`. Write it like {example}.")
    return amount

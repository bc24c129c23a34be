"""`weightsmith cache info`, `verify` and `gc`."""

import math
from argparse import Namespace

from tabulate import tabulate

from weightsmith.base.amounts import AGE_UNITS, SIZE_UNITS, parse_amount
from weightsmith.base.errors import UserError, readable_size
from weightsmith.host.files import size_of
from weightsmith.host.locations import cache_folder
from weightsmith.host.store import store, upkeep
from weightsmith.host.store.access import alone_in_cache

PARTS = ("store", "images", "tools", "packages", "timings", "downloads", "tmp")


def run(arguments: Namespace) -> int:
    """Shows the cache's size, checks its files, or removes those that were used longest ago."""
    if arguments.action == "info":
        return _info()
    if arguments.action == "verify":
        return _verify()
    max_bytes = _amount(arguments.max_size, SIZE_UNITS, "--max-size", "50GB")
    max_seconds = _amount(arguments.max_age, AGE_UNITS, "--max-age", "30d or 12h")
    with alone_in_cache():
        removed = upkeep.collect(max_bytes, max_seconds)
    print(f"freed {readable_size(removed.freed_bytes)}")
    if removed.linked_bytes:
        print(f"{readable_size(removed.linked_bytes)} more will be free once the results that link to it are deleted")
    return 0


def _info() -> int:
    print(f"{cache_folder()}: {len(list(store.all_records()))} steps in {len(list(store.all_blobs()))} blobs")
    rows = [(part, readable_size(size_of(cache_folder() / part))) for part in PARTS]
    print(tabulate(rows, tablefmt="plain", colalign=("left", "right")))
    return 0


def _verify() -> int:
    with alone_in_cache():
        count = len(list(store.all_blobs()))
        damaged = list(upkeep.damaged_files())
        for path in damaged:
            upkeep.Removed().remove(path)
            print(f"damaged, and removed so that the next run rebuilds it: {path}")
    print(f"{count} blobs and the images checked, {len(damaged)} damaged")
    return 1 if damaged else 0


def _amount(text: str | None, units: dict[str, int], flag: str, example: str) -> float:
    if text is None:
        return math.inf
    if (amount := parse_amount(text, units)) is None:
        raise UserError(f"{flag} is `{text}`. Write it like {example}.")
    return amount

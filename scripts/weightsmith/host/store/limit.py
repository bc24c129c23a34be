"""The cache's limit. It is kept in the cache, so that it holds for every user and machine of that."""

import math
import shutil
from pathlib import Path

from weightsmith.base.amounts import SIZE_UNITS, parse_amount
from weightsmith.base.errors import UserError, printable
from weightsmith.host.files import existing_part_of, save_text
from weightsmith.host.locations import cache_folder

AUTOMATIC, NONE = "auto", "none"
SHARE_OF_ROOM = 1 / 4
# A cluster's disk may have petabytes free, and a quota that does not show.
MOST_BY_DEFAULT = 200e9


def _path() -> Path:
    return cache_folder() / "limit.txt"


def _parsed(text: str) -> float | None:
    if text.strip().lower() in (AUTOMATIC, NONE):
        return math.inf if text.strip().lower() == NONE else None
    if (amount := parse_amount(text, SIZE_UNITS)) is None:
        raise UserError(
            f"The cache's limit is `{printable(text.strip()):.40}`. Set it with `weightsmith cache limit`, to a size "
            f"such as 50GB, to {AUTOMATIC} or to {NONE}."
        )
    return amount


def chosen_limit() -> float | None:
    """Returns the bytes that a user has set, which are infinite for `none`, or None where the default holds."""
    try:
        return _parsed(_path().read_text(errors="replace"))
    except FileNotFoundError:
        return None


def set_limit(text: str) -> None:
    """Sets the limit to a size, to `auto` or to `none`."""
    if _parsed(text) is None:
        _path().unlink(missing_ok=True)
    else:
        save_text(_path(), f"{text}\n")


def limit_for(counted_bytes: int) -> float:
    """Returns the limit. The default is a share of the disk's free bytes and of those that count against it."""
    if (chosen := chosen_limit()) is not None:
        return chosen
    free = shutil.disk_usage(existing_part_of(cache_folder())).free
    return min((free + counted_bytes) * SHARE_OF_ROOM, MOST_BY_DEFAULT)

"""What to do, and what to tell the user, when a disk is full or can't be written."""

import errno
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from weightsmith.base.disk import LackOfSpace
from weightsmith.base.errors import UserError
from weightsmith.host.locations import cache_folder

T = TypeVar("T")

# For Snakemake's own records and the logs, without which a run can't even say what went wrong.
LEAST_FREE_BYTES = 2_000_000
NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
CACHE_REMEDY = "Free some, or point WEIGHTSMITH_CACHE at a larger disk. `weightsmith cache` shows what the cache keeps."


def tells_of_full_disk(text: str) -> bool:
    """Tells whether a program's output has the system's words for a full disk or quota."""
    return any(os.strerror(number) in text for number in NO_SPACE)


def with_room(work: Callable[[], T], say: Callable[[str], None]) -> T:
    """Does some work, and does it again as long as it lacks space and the cache can make some."""
    needs: set[int | None] = set()
    while True:
        try:
            return work()
        except (UserError, OSError) as error:
            if (lack := _lack_in(error)) is None:
                raise
            # Imported here because most jobs have room.
            from weightsmith.host.store.trimming import make_room

            # A need that was met before did not count the job's own scratch files.
            room = make_room(lack.folder, None if lack.needed in needs else lack.needed)
            needs.add(lack.needed)
            if room.line:
                say(room.line)
            if not room.is_worth_a_try:
                raise


def _lack_in(error: UserError | OSError) -> LackOfSpace | None:
    if isinstance(error, LackOfSpace):
        return error
    if isinstance(error, UserError):
        # From a program that installs or packs an image.
        return LackOfSpace(cache_folder()) if tells_of_full_disk(str(error)) else None
    if error.errno not in NO_SPACE:
        return None
    # A failed write names no file.
    fullest = min(filter(Path.exists, (Path(), cache_folder())), key=lambda folder: shutil.disk_usage(folder).free)
    return LackOfSpace(_place_of(error).parent if _place_of(error).name else fullest)


def _place_of(error: OSError) -> Path:
    return Path(os.fsdecode(error.filename2 or error.filename or ""))


def explained(error: UserError | OSError) -> str:
    """Words an error as one line that ends in what to do."""
    if isinstance(error, LackOfSpace):
        return f"{error} {CACHE_REMEDY if error.folder.is_relative_to(cache_folder()) else 'Free some, and run again.'}"
    if isinstance(error, UserError):
        return str(error)
    if lack := _lack_in(error):
        return explained(lack)
    place = _place_of(error)
    if error.errno in (errno.EROFS, errno.EACCES) and place.is_relative_to(cache_folder()):
        return (
            f"The cache {cache_folder()} can't be written, and lacks what this needs ({error.strerror}: {place.name}). "
            "Point WEIGHTSMITH_CACHE at a folder of your own, or see docs/cache.md on sharing one."
        )
    return str(error)

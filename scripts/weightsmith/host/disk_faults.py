"""What to tell the user when a disk is full or can't be written."""

import errno
import os
import shutil
from pathlib import Path

from weightsmith.base.disk import LackOfSpace
from weightsmith.base.errors import UserError
from weightsmith.host.locations import cache_folder

# For Snakemake's own records and the logs, without which a run can't even say what went wrong.
LEAST_FREE_BYTES = 2_000_000
NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
CACHE_REMEDY = "Free some, as with `weightsmith cache gc --max-size`, or point WEIGHTSMITH_CACHE at a larger disk."


def tells_of_full_disk(text: str) -> bool:
    """Tells whether a program's output has the system's words for a full disk or quota."""
    return any(os.strerror(number) in text for number in NO_SPACE)


def explained(error: UserError | OSError) -> str:
    """Words an error as one line that ends in what to do."""
    if isinstance(error, LackOfSpace):
        return f"{error} {CACHE_REMEDY if error.folder.is_relative_to(cache_folder()) else 'Free some, and run again.'}"
    if isinstance(error, UserError):
        return str(error)
    place = Path(os.fsdecode(error.filename2 or error.filename or ""))
    if error.errno in NO_SPACE:
        # A failed write names no file.
        fullest = min(filter(Path.exists, (Path(), cache_folder())), key=lambda folder: shutil.disk_usage(folder).free)
        return explained(LackOfSpace(place.parent if place.name else fullest))
    if error.errno in (errno.EROFS, errno.EACCES) and place.is_relative_to(cache_folder()):
        return (
            f"The cache {cache_folder()} can't be written, and lacks what this needs ({error.strerror}: {place.name}). "
            "Point WEIGHTSMITH_CACHE at a folder of your own, or see docs/cache.md on sharing one."
        )
    return str(error)

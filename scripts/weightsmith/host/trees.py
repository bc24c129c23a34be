"""Removes folders of tens of thousands of files, such as an image's. `shutil.rmtree` waits for the disk at each."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

# They mostly wait.
REMOVING_THREADS = 16


def remove_tree(folder: Path) -> int:
    """Removes all that it can of a folder, and returns the bytes that this has freed."""
    levels, freed = [[str(folder)]], 0
    with ThreadPoolExecutor(REMOVING_THREADS) as pool:
        while levels[-1]:
            found = list(pool.map(_remove_files, levels[-1]))
            freed += sum(size for size, _ in found)
            levels.append([each for _, folders in found for each in folders])
        for level in reversed(levels):
            list(pool.map(_remove_if_empty, level))
    return freed


def _remove_files(folder: str) -> tuple[int, list[str]]:
    """Returns the bytes that this has freed, and the folders that are left in it."""
    freed, folders = 0, []
    # What a killed run of another user's has left may be private.
    with suppress(OSError):
        for member in list(os.scandir(folder)):
            if member.is_dir(follow_symlinks=False):
                folders.append(member.path)
            else:
                status = member.stat(follow_symlinks=False)
                os.unlink(member.path)  # noqa: PTH108
                freed += status.st_size if status.st_nlink == 1 else 0
    return freed, folders


def _remove_if_empty(folder: str) -> None:
    with suppress(OSError):
        os.rmdir(folder)  # noqa: PTH106

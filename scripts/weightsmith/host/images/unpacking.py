"""Which images run unpacked. A SIF file is read through FUSE, where PyTorch takes twice as long to start."""

import os
from pathlib import Path

from weightsmith.base.errors import UserError

UNPACK_VARIABLE = "WEIGHTSMITH_UNPACK"
# Nearly all steps of a build run in these. The others are seldom started, or are too large to keep twice.
OFTEN_STARTED = ("convert", "llamacpp", "onnx", "reference")
# On a network's file system, one large file is faster than thousands of small ones.
LOCAL_FILE_SYSTEMS = ("btrfs", "ext4", "f2fs", "overlay", "xfs", "zfs")


def is_worth_unpacking(name: str, folder: Path) -> bool:
    """Tells whether the image with this name and folder should run unpacked."""
    choice = os.environ.get(UNPACK_VARIABLE) or "auto"
    if choice not in ("auto", "all", "none"):
        raise UserError(f"{UNPACK_VARIABLE} is `{choice}`. Set it to auto, all or none.")
    if choice != "auto":
        return choice == "all"
    return name in OFTEN_STARTED and os.access(folder, os.W_OK) and _file_system(folder) in LOCAL_FILE_SYSTEMS


def _file_system(folder: Path) -> str:
    # Imported here because most jobs are served from the store.
    import psutil

    folder = folder.resolve()
    mounts = [each for each in psutil.disk_partitions(all=True) if folder.is_relative_to(each.mountpoint)]
    # Of two mounts in one place, the later hides the earlier.
    return max(reversed(mounts), key=lambda each: len(each.mountpoint)).fstype if mounts else ""


def is_untouched(folder: Path | str) -> bool:
    """Tells whether one of our images still is as it was unpacked.

    All its times are 0. Writing to a file changes its time, and adding or deleting one changes its folder's.
    """
    if Path(folder).stat().st_mtime:
        return False
    with os.scandir(folder) as members:
        return all(
            is_untouched(each.path)
            if each.is_dir(follow_symlinks=False)
            else each.is_symlink() or not each.stat().st_mtime
            for each in members
        )

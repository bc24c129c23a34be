"""Refuses work that a disk has no room for, on the host and in a step."""

import shutil
from pathlib import Path

from weightsmith.base.errors import UserError, readable_size


class LackOfSpace(UserError):
    def __init__(self, folder: Path, needed: int | None = None) -> None:
        """Without `needed`, the disk has filled up during the work."""
        self.folder, self.needed = folder.absolute(), needed
        if needed is None:
            super().__init__(f"The disk of {self.folder} is full, so nothing of this job was kept.")
        else:
            free = readable_size(shutil.disk_usage(folder).free)
            super().__init__(
                f"This needs at least {readable_size(needed)} on the disk of {self.folder}, which has {free} free."
            )


def require_space(folder: Path, needed: int) -> None:
    """Raises LackOfSpace unless the folder's disk has this many bytes free."""
    if shutil.disk_usage(folder).free < needed:
        raise LackOfSpace(folder, needed)

"""Removes things from the cache so that a kill at any moment leaves it sound, and counts what that frees."""

import uuid
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from weightsmith.host.store.inventory import SCRATCH_PREFIX, Entry, Inventory
from weightsmith.host.trees import remove_tree


@dataclass
class Removed:
    freed_bytes: int = 0
    linked_bytes: int = 0
    """Those of blobs that still take their space, since a result is a link to them."""
    kinds: Counter[str] = field(default_factory=Counter)
    has_packages: bool = False

    def remove_entries(self, inventory: Inventory, entries: Collection[Entry], keep: Collection[str] = ()) -> None:
        """Removes these, and then each blob that only they name, unless it is in `keep`.

        A record goes before its blobs, so that a kill leaves only blobs that nothing names.
        """
        gone = set()
        for entry in entries:
            # What another user has made may not be ours to remove.
            with suppress(OSError):
                self.remove(entry.path)
                gone.add(entry)
                self.kinds[entry.kind] += 1
        for record in (entry for entry in gone if entry.path.suffix == ".json"):
            for digest in record.parts & inventory.sizes.keys():
                if digest not in keep and inventory.owners[digest] <= gone:
                    with suppress(OSError):
                        self.remove(record.path.parents[1] / "blobs" / digest[:2] / digest)

    def remove(self, path: Path) -> None:
        """Removes a file, or a folder. That is renamed first, since half of an image would pass for a whole one."""
        if path.is_dir() and not path.is_symlink():
            self.freed_bytes += remove_tree(path.rename(path.with_name(f"{SCRATCH_PREFIX}{uuid.uuid4().hex}")))
            return
        with suppress(FileNotFoundError):
            status = path.lstat()
            path.unlink()
            if status.st_nlink > 1:
                self.linked_bytes += status.st_size
            elif not path.name.endswith(".json"):
                self.freed_bytes += status.st_size

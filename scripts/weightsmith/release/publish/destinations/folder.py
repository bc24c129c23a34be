"""A publication in a folder on this machine, laid out as it would be on the Hub."""

import filecmp
import shutil
from collections.abc import Mapping
from pathlib import Path

from weightsmith.base.disk import require_space
from weightsmith.base.errors import UserError, listing, printable
from weightsmith.host.files import files_below, scratch_folder
from weightsmith.records.provenance import PROVENANCE
from weightsmith.release.publish.destinations.replacing import in_order_of_writing, replaced_files
from weightsmith.release.publish.repository.layout import is_record
from weightsmith.release.results.record import read_record


class FolderDestination:
    def __init__(self, folder: Path, published: Path) -> None:
        if folder.exists() and not folder.is_dir():
            raise UserError(f"{folder} is a file. Name a folder to publish to.")
        own, other = folder.resolve(), published.resolve()
        if own.is_relative_to(other) or other.is_relative_to(own):
            raise UserError(f"{folder} and {published} lie within each other. Name a folder apart from it.")
        self._folder = folder

    def upload(self, files: Mapping[str, Path], *, public: bool) -> str:
        """Copies the files in place of an earlier publication of the same, and replaces nothing else."""
        folder, there = self._folder, set(files_below(self._folder))
        replaced = replaced_files(files, there, lambda: read_record(folder / PROVENANCE), str(folder), str(folder))
        # In a folder that has no record of ours, a README.md or a GGUF of that name is somebody's own.
        if PROVENANCE not in there and not any(map(is_record, there)):
            taken = [name for name in files if name in there and not filecmp.cmp(files[name], folder / name, False)]
            if taken:
                names = printable(listing(taken))
                raise UserError(f"{folder} has its own {names}, which would be lost. Name an empty or a new folder.")
        with scratch_folder(folder) as drafts:
            require_space(folder, sum(path.stat().st_size for path in files.values()))
            # All are copied first, so that a full disk leaves the earlier publication whole.
            copies = {name: shutil.copyfile(files[name], drafts / str(number)) for number, name in enumerate(files)}
            for name in in_order_of_writing(files):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                copies[name].chmod(files[name].stat().st_mode | 0o200)
                copies[name].replace(folder / name)
        for name in replaced - files.keys():
            (folder / name).unlink()
        return str(folder)

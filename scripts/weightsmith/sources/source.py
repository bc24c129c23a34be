"""A source as its reader gets it."""

from dataclasses import dataclass
from pathlib import Path

from weightsmith.model.notes import Notes
from weightsmith.sources.folder import list_folder, refuse_placeholders
from weightsmith.sources.layout import Layout, find_layout
from weightsmith.sources.options import NormalizeOptions


@dataclass(frozen=True)
class Source:
    folder: Path
    layout: Layout
    options: NormalizeOptions
    notes: Notes
    headers_only: bool = False
    """The weights are not to be read, and may not be there."""

    @property
    def weight_files(self) -> list[Path]:
        """Returns the paths of the weights, in the order of their shards."""
        return [self.folder / name for name in self.layout.weights]


def open_source(folder: Path, options: NormalizeOptions, notes: Notes, *, headers_only: bool = False) -> Source:
    """Finds the layout of a source's folder, and refuses placeholders among the files that it needs."""
    layout = find_layout(list_folder(folder), notes)
    refuse_placeholders(folder / name for name in layout.files)
    return Source(folder, layout, options, notes, headers_only)

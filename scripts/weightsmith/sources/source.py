"""A source as its reader gets it."""

from dataclasses import dataclass
from pathlib import Path

from weightsmith.model.notes import Notes
from weightsmith.sources.folder import list_folder
from weightsmith.sources.layout import Layout, find_layout
from weightsmith.sources.options import NormalizeOptions
from weightsmith.sources.placeholders import refuse_placeholders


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
        return [self.folder / name for name in self.layout.weights]


def open_source(folder: Path, options: NormalizeOptions, notes: Notes, *, headers_only: bool = False) -> Source:
    layout = find_layout(list_folder(folder), notes)
    refuse_placeholders(folder / name for name in layout.files)
    return Source(folder, layout, options, notes, headers_only)

"""A folder on disk as a listing. Runs on the host too."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.model.companions import CARD, POOLING, SCORED_TOKENS
from weightsmith.sources.layout import META_PARAMS, TEMPLATES_FOLDER, TOKENIZER_MODEL, is_named_template
from weightsmith.sources.placeholders import refuse_placeholders
from weightsmith.sources.purpose import CARD_BYTES, task_in_card

MOST_NESTED_FILES = 20_000


@dataclass(frozen=True)
class FolderListing:
    folder: Path
    paths: dict[str, Path]
    chosen: str | None = None

    @property
    def names(self) -> list[str]:
        return sorted(self.paths)

    @property
    def nested(self) -> list[str]:
        paths = (path for pattern in ("[!.]*/*", "[!.]*/[!.]*/*") for path in self.folder.glob(pattern))
        return [path.relative_to(self.folder).as_posix() for path in islice(paths, MOST_NESTED_FILES)]

    @property
    def task(self) -> str:
        if CARD not in self.paths or not self.paths[CARD].is_file():
            return ""
        with self.paths[CARD].open("rb") as card:
            return task_in_card(card.read(CARD_BYTES))

    def address_of(self, name: str) -> str:
        return str(self.folder / name)

    def extract(self, name: str, select: Callable[[Json], Any]) -> Any:
        refuse_placeholders([self.paths[name]])
        return select(read_json(self.paths[name]))


def list_folder(path: Path) -> FolderListing:
    if not path.is_dir() and _is_gguf(path) and path.suffix != ".gguf":
        # Such as one of Ollama's blobs.
        return FolderListing(path.parent, {f"{path.name}.gguf": path}, f"{path.name}.gguf")
    folder = path if path.is_dir() else path.parent
    if (folder / "snapshots").is_dir() and (folder / "blobs").is_dir():
        raise UserError("this is a Hub cache entry. Name one of the folders in its snapshots/.")
    paths = {entry.name: folder / entry.name for entry in os.scandir(folder) if not entry.is_dir()}
    templates = (f"{TEMPLATES_FOLDER}/{path.name}" for path in (folder / TEMPLATES_FOLDER).glob("*"))
    paths |= {name: folder / name for name in templates if is_named_template(name)}
    paths |= {name: folder / name for name in (POOLING, SCORED_TOKENS) if (folder / name).exists()}
    # Meta's script for Llama 1 and 2 puts one tokenizer above the folders of all sizes.
    above = folder.resolve().parent / TOKENIZER_MODEL
    if META_PARAMS in paths and not any(name.startswith("tokenizer.") for name in paths) and above.is_file():
        paths[TOKENIZER_MODEL] = above
    return FolderListing(folder, paths, None if path.is_dir() else path.name)


def _is_gguf(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as handle:
        return handle.read(4) == b"GGUF"

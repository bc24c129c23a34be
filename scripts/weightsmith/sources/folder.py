"""A folder on disk as a listing, and what a failed download leaves in one. Runs on the host too."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from weightsmith.base.errors import UserError, listing
from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.model.companions import CARD, POOLING, SCORED_TOKENS
from weightsmith.sources.layout import META_PARAMS, TEMPLATES_FOLDER, TOKENIZER_MODEL, is_named_template
from weightsmith.sources.purpose import CARD_BYTES, task_in_card

MOST_NESTED_FILES = 20_000
LFS_POINTER = b"version https://git-lfs"
WEB_PAGES = (b"<!doctype", b"<html", b"<?xml", b"<error>")


@dataclass(frozen=True)
class FolderListing:
    folder: Path
    paths: dict[str, Path]
    chosen: str | None = None

    @property
    def names(self) -> list[str]:
        """Returns the names of the files that may belong to the model, sorted."""
        return sorted(self.paths)

    @property
    def nested(self) -> list[str]:
        """Returns the paths of files up to two folders down, which only help to explain a refusal."""
        paths = (path for pattern in ("[!.]*/*", "[!.]*/[!.]*/*") for path in self.folder.glob(pattern))
        return [path.relative_to(self.folder).as_posix() for path in islice(paths, MOST_NESTED_FILES)]

    @property
    def task(self) -> str:
        """Returns the `pipeline_tag` of its model card, or an empty text."""
        if CARD not in self.paths or not self.paths[CARD].is_file():
            return ""
        with self.paths[CARD].open("rb") as card:
            return task_in_card(card.read(CARD_BYTES))

    def address_of(self, name: str) -> str:
        """Returns the path by which a user names this file or subfolder as a source."""
        return str(self.folder / name)

    def extract(self, name: str, select: Callable[[Json], Any]) -> Any:
        """Returns what `select` takes from a JSON file, and refuses a placeholder."""
        refuse_placeholders([self.paths[name]])
        return select(read_json(self.paths[name]))


def list_folder(path: Path) -> FolderListing:
    """Lists a source's folder. A path to a file lists the folder around it, with that file as the chosen one."""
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


def refuse_placeholders(paths: Iterable[Path]) -> None:
    """Refuses Git LFS pointers, web pages, empty files and broken links, and names them all at once."""
    faults: dict[str, list[str]] = {}
    for path in paths:
        if fault := _fault(path):
            faults.setdefault(fault, []).append(path.name)
    if faults:
        raise UserError("\n".join(f"{listing(names, 16)}: {fault}" for fault, names in faults.items()))


def _fault(path: Path) -> str | None:
    if not path.is_file():
        return "a link to a file that is gone, or no plain file. Download it again."
    with path.open("rb") as handle:
        start = handle.read(64)
    if start.startswith(LFS_POINTER):
        return "a Git LFS pointer, and not the file itself. Run `git lfs pull` in that folder."
    # A chat template may be empty, and may start with a tag.
    if path.suffix == ".jinja":
        return None
    if start.lstrip().lower().startswith(WEB_PAGES):
        return "a web page, as a failed download or an expired link leaves. Download it again."
    return None if start else "an empty file. Download it again."

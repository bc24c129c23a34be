"""Recognises what a failed download leaves under a file's name. Runs on the host too."""

from collections.abc import Iterable
from pathlib import Path

from weightsmith.base.errors import UserError, listing

LFS_POINTER = b"version https://git-lfs"
WEB_PAGES = (b"<!doctype", b"<html", b"<?xml", b"<error>")


def refuse_placeholders(paths: Iterable[Path]) -> None:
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

"""Writes a bundle as a folder or as an archive, whole or not at all."""

import gzip
import io
import re
import shutil
import stat
import tarfile
from contextlib import nullcontext
from pathlib import Path
from typing import BinaryIO

from weightsmith.base.disk import require_space
from weightsmith.base.errors import UserError
from weightsmith.host.files import scratch_folder
from weightsmith.release.bundle.contents import EXECUTABLES, Bundle

COMPRESSED = (".tar.gz", ".tgz")
OTHER_ARCHIVES = (".zip", ".gz", ".xz", ".bz2", ".zst", ".7z")
# Weights hardly shrink at any level.
GZIP_LEVEL = 1


def is_archive(destination: Path) -> bool:
    """Tells an archive from a folder by its name."""
    return destination.name.lower().endswith((".tar", *COMPRESSED))


def refuse_unfit_place(destination: Path, result: Path) -> None:
    """Refuses a place where a bundle would replace something, or spoil its result."""
    if not is_archive(destination) and destination.name.lower().endswith(OTHER_ARCHIVES):
        raise UserError(f"{destination}: an archive's name must end in .tar or .tar.gz.")
    if destination.resolve().is_relative_to(result.resolve()):
        raise UserError(f"{destination} lies in the result itself. Name a place outside it.")
    is_empty_folder = destination.is_dir() and not is_archive(destination) and not any(destination.iterdir())
    if destination.exists() and not is_empty_folder:
        raise UserError(f"{destination} is there already. Remove it, or name another place.")


def top_folder(bundle: Bundle) -> str:
    """Returns the folder that an archive unpacks to."""
    return re.sub(r"[^A-Za-z0-9._-]", "_", bundle.name).lstrip(".-") or "model"


def write_bundle(bundle: Bundle, destination: Path) -> int:
    """Returns the bytes of its files. Nobody may read it who may not read the result."""
    destination, size = destination.resolve(), sum(map(_size, bundle.files.values()))
    destination.parent.mkdir(parents=True, exist_ok=True)
    require_space(destination.parent, size)
    is_public = all(each.stat().st_mode & stat.S_IROTH for each in bundle.files.values() if isinstance(each, Path))
    with scratch_folder(destination.parent, private=True) as scratch:
        draft = scratch / "bundle"
        if is_archive(destination):
            _write_archive(bundle, draft, compressed=destination.name.lower().endswith(COMPRESSED))
        else:
            _write_folder(bundle, draft)
        if not is_public:
            draft.chmod(draft.stat().st_mode & stat.S_IRWXU)
        draft.replace(destination)
    return size


def _write_folder(bundle: Bundle, folder: Path) -> None:
    for name, content in bundle.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with _opened(content) as source, (folder / name).open("wb") as target:
            shutil.copyfileobj(source, target)
        (folder / name).chmod(_mode(name))


def _write_archive(bundle: Bundle, path: Path, *, compressed: bool) -> None:
    with (
        path.open("wb") as file,
        gzip.GzipFile("", "wb", GZIP_LEVEL, file, mtime=0) if compressed else nullcontext(file) as stream,
        tarfile.open(fileobj=stream, mode="w", format=tarfile.GNU_FORMAT) as archive,
    ):
        for name, content in bundle.files.items():
            member = tarfile.TarInfo(f"{top_folder(bundle)}/{name}")
            member.size, member.mode = _size(content), _mode(name)
            # Tools that compare only sizes and times, as rsync does, must see that two bundles differ.
            member.mtime = _time_of(bundle)
            with _opened(content) as source:
                archive.addfile(member, source)


def _time_of(bundle: Bundle) -> int:
    """A time between 2001 and 2010 that follows from the bundle's digest."""
    return 1_000_000_000 + int(bundle.digest[:7], 16)


def _opened(content: Path | bytes) -> BinaryIO:
    return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)


def _size(content: Path | bytes) -> int:
    return content.stat().st_size if isinstance(content, Path) else len(content)


def _mode(name: str) -> int:
    return 0o755 if name in EXECUTABLES else 0o644

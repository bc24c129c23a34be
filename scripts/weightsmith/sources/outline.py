"""A remote source without its weights: sparse files of the right size that hold the headers alone."""

from pathlib import Path

from weightsmith.base.jsonfiles import Json
from weightsmith.sources import remote
from weightsmith.sources.weight_sets import PICKLE_SUFFIXES, WEIGHT_SUFFIXES

# More than any real header.
LONGEST_HEADER = 16 << 20
ZIP_DIRECTORY = 1 << 20


def outline_files(params: Json, folder: Path) -> dict[str, Path]:
    files = remote.cached_copies(params)
    for name in params["files"].keys() - files.keys():
        files[name] = folder / name
        if name.endswith(WEIGHT_SUFFIXES):
            _outline(params, name, files[name])
        else:
            remote.download_file(params, name, files[name], lambda done, size: None)
    return files


def _outline(params: Json, name: str, path: Path) -> None:
    length = LONGEST_HEADER
    if name.endswith(".safetensors"):
        length = min(8 + int.from_bytes(remote.read_part(params, name, 0, 8)[0], "little"), length)
    start, size = remote.read_part(params, name, 0, length)
    with path.open("wb") as handle:
        handle.write(start)
        handle.truncate(size)
        if name.endswith(PICKLE_SUFFIXES) and size > length:
            handle.seek(size - ZIP_DIRECTORY)
            handle.write(remote.read_part(params, name, size - ZIP_DIRECTORY, ZIP_DIRECTORY)[0])

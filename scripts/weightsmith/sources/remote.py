"""The files of a source that is on the Hub or behind plain URLs: whole, in part, or as their headers alone."""

from collections.abc import Callable
from pathlib import Path

from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from weightsmith.base.jsonfiles import Json
from weightsmith.sources import hub, links
from weightsmith.sources.download import download, read_range, retried
from weightsmith.sources.weight_sets import PICKLE_SUFFIXES, WEIGHT_SUFFIXES

# More than any real header.
LONGEST_HEADER = 16 << 20
ZIP_DIRECTORY = 1 << 20


def cached_copies(params: Json) -> dict[str, Path]:
    """Returns the listed files that the user's Hub cache has. Files behind URLs have none."""
    return hub.copies_in_hub_cache(params) if "repository" in params else {}


def download_file(params: Json, name: str, target: Path, report: Callable[[int, int], None]) -> None:
    """Downloads a listed file and checks its digest. `report` gets the bytes so far and the size."""
    if "repository" in params:
        hub.download_file(params, name, target, report)
        return
    with links.explained(name):
        download(links.link_of(params, name), {}, target, params["files"][name], report)


def read_part(params: Json, name: str, start: int, count: int) -> tuple[bytes, int]:
    """Returns some bytes of a listed file, and the whole file's size."""
    if "repository" in params:
        with hub.explained(params["repository"]):
            return retried(lambda: read_range(hub.file_url(params, name), build_hf_headers(), start, count))
    with links.explained(name):
        return retried(lambda: read_range(links.link_of(params, name), {}, start, count))


def outline_files(params: Json, folder: Path) -> dict[str, Path]:
    """Returns a source without its weights' data: those files are sparse, with the headers alone."""
    files = cached_copies(params)
    for name in params["files"].keys() - files.keys():
        files[name] = folder / name
        if name.endswith(WEIGHT_SUFFIXES):
            _outline(params, name, files[name])
        else:
            download_file(params, name, files[name], lambda done, size: None)
    return files


def _outline(params: Json, name: str, path: Path) -> None:
    length = LONGEST_HEADER
    if name.endswith(".safetensors"):
        length = min(8 + int.from_bytes(read_part(params, name, 0, 8)[0], "little"), length)
    start, size = read_part(params, name, 0, length)
    with path.open("wb") as handle:
        handle.write(start)
        handle.truncate(size)
        if name.endswith(PICKLE_SUFFIXES) and size > length:
            handle.seek(size - ZIP_DIRECTORY)
            handle.write(read_part(params, name, size - ZIP_DIRECTORY, ZIP_DIRECTORY)[0])

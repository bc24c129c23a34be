"""A file of a source, whether that is on the Hub or behind plain URLs."""

from collections.abc import Callable
from pathlib import Path

from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from weightsmith.base.jsonfiles import Json
from weightsmith.sources import hub, links
from weightsmith.sources.download import download, read_range, retried


def cached_copies(params: Json) -> dict[str, Path]:
    return hub.copies_in_hub_cache(params) if "repository" in params else {}


def download_file(params: Json, name: str, target: Path, report: Callable[[int, int], None]) -> None:
    if "repository" in params:
        hub.download_file(params, name, target, report)
        return
    with links.explained(name):
        download(links.link_of(params, name), {}, target, params["files"][name], report)


def read_part(params: Json, name: str, start: int, count: int) -> tuple[bytes, int]:
    """Also returns the whole file's size."""
    if "repository" in params:
        with hub.explained(params["repository"]):
            return retried(lambda: read_range(hub.file_url(params, name), build_hf_headers(), start, count))
    with links.explained(name):
        return retried(lambda: read_range(links.link_of(params, name), {}, start, count))

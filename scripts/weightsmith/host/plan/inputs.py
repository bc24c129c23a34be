"""The files for one of a model's roles, such as `source`, and the order that brings them."""

import os
from dataclasses import dataclass
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.base.rowfiles import CSV_SUFFIXES, JSON_SUFFIXES, read_rows
from weightsmith.evaluate.exams.tasks import rows
from weightsmith.host.config.addresses import HubAddress, Links
from weightsmith.host.plan import parquet
from weightsmith.host.plan.listings import HubListing
from weightsmith.host.steps.table import program_of
from weightsmith.host.store.digests import fingerprint
from weightsmith.model.notes import Notes
from weightsmith.records.orders import FetchOrder, LocalOrder
from weightsmith.records.steps import FETCH_STEP, Origin
from weightsmith.sources.links import link_variable

PLAIN_FILE = "text.txt"
FIXED_NAMES = {
    **dict.fromkeys(JSON_SUFFIXES, parquet.JSON_FILE),
    **dict.fromkeys(CSV_SUFFIXES, "text.csv"),
    **dict.fromkeys(parquet.SUFFIXES, parquet.PARQUET_FILE),
}
SPREADSHEET_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")


@dataclass(frozen=True)
class Input:
    order: LocalOrder | FetchOrder
    size: int = 0
    """In bytes, where that is known."""


def hub_input(listing: HubListing, names: list[str], notes: Notes) -> Input:
    """Plans the download of these files at the listing's commit."""
    params = listing.download_params(names)
    pinned = HubAddress(listing.address.repository, listing.pinned.commit, listing.address.path)
    order = FetchOrder(program=program_of(FETCH_STEP), params=params, origin=Origin(notes.entries, str(pinned)))
    return Input(order, sum(file["size"] for file in params["files"].values()))


def link_input(links: Links, names: list[str], notes: Notes) -> Input:
    """Plans the download of these links. The order has digests and no URL, so a fresh link changes no key."""
    files = {name: links.files[name] for name in names}
    os.environ.update({link_variable(link.sha256): link.url for link in files.values()})
    params = {"files": {name: {"sha256": link.sha256} for name, link in files.items()}}
    addresses = [link.as_recorded(name) for name, link in files.items()]
    return Input(FetchOrder(program=program_of(FETCH_STEP), params=params, origin=Origin(notes.entries, addresses)))


def local_input(
    paths: dict[str, Path], notes: Notes, *, hides_names: bool = False, parquet_option: str | None = None
) -> Input:
    """Plans the hashing of local files. Their fingerprints are in the order, so that an edit runs it again."""
    if all(name.endswith(".gguf") for name in paths):
        paths = dict(zip(_fixed_gguf_names(len(paths)), paths.values(), strict=True))
    fingerprints = [fingerprint(path) for path in paths.values()]
    places, origin = {name: str(path) for name, path in paths.items()}, Origin(notes.entries)
    order = LocalOrder(places, fingerprints, origin, hides_names=hides_names, parquet_option=parquet_option)
    return Input(order, sum(size for size, *_ in fingerprints))


def _fixed_gguf_names(count: int) -> list[str]:
    """So that a renamed file changes no key."""
    if count == 1:
        return ["model.gguf"]
    return [f"model-{number:05}-of-{count:05}.gguf" for number in range(1, count + 1)]


def text_input(setting: str, option: str) -> Input:
    """Plans a user's text under a fixed name that tells its format, so that its own name is in no record."""
    path = Path(setting).expanduser().absolute()
    if not path.is_file():
        raise UserError(f"{path}: no such file. Correct {option}.")
    suffix = path.suffix.lower()
    if suffix in SPREADSHEET_SUFFIXES:
        raise UserError(f"{path} is a spreadsheet. Save it as CSV UTF-8, and give that file to {option}.")
    parquet_option = option if suffix in parquet.SUFFIXES else None
    return local_input({FIXED_NAMES.get(suffix, PLAIN_FILE): path}, Notes(), parquet_option=parquet_option)


def checked_tasks(setting: str) -> list[str]:
    """Reads the file of tasks, so that a fault shows before anything is built. Returns the keys that play no part."""
    given = text_input(setting, rows.OPTION)
    if given.size > rows.MOST_BYTES:
        raise UserError(f"{rows.OPTION} is larger than {rows.MOST_BYTES >> 20} MB. Give a sample of it.")
    path = Path(setting).expanduser()
    reader = parquet.parquet_rows if path.suffix.lower() in parquet.SUFFIXES else read_rows
    return sorted({key for task in rows.read_tasks(reader(path, rows.OPTION)) for key in task.unused_keys})

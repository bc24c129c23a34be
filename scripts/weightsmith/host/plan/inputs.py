"""The files for one of a model's roles, such as `source`, and the order that brings them."""

import os
from dataclasses import dataclass
from pathlib import Path

from weightsmith.errors import UserError
from weightsmith.host.config.addresses import HubAddress, Links, public
from weightsmith.host.plan.listings import HubListing
from weightsmith.host.steps.table import program_of
from weightsmith.host.store.digests import fingerprint
from weightsmith.model.notes import Notes
from weightsmith.records.orders import FetchOrder, LocalOrder
from weightsmith.records.steps import FETCH_STEP, Origin
from weightsmith.rows import ROW_SUFFIXES
from weightsmith.sources.links import link_variable

ROWS_FILE = "text.jsonl"


@dataclass(frozen=True)
class Input:
    order: LocalOrder | FetchOrder
    size: int = 0
    """In bytes, where that is known."""


def hub_input(listing: HubListing, names: list[str], notes: Notes) -> Input:
    params = listing.download_params(names)
    pinned = HubAddress(listing.address.repository, listing.pinned.commit, listing.address.path)
    order = FetchOrder(program=program_of(FETCH_STEP), params=params, origin=Origin(notes.entries, str(pinned)))
    return Input(order, sum(file["size"] for file in params["files"].values()))


def link_input(links: Links, names: list[str], notes: Notes) -> Input:
    """The order has digests and no URL, so a fresh link changes no key."""
    files = {name: links.files[name] for name in names}
    os.environ.update({link_variable(link.sha256): link.url for link in files.values()})
    params = {"files": {name: {"sha256": link.sha256} for name, link in files.items()}}
    addresses = [f"{public(link.url)}#sha256={link.sha256}&name={name}" for name, link in files.items()]
    return Input(FetchOrder(program=program_of(FETCH_STEP), params=params, origin=Origin(notes.entries, addresses)))


def local_input(paths: dict[str, Path], notes: Notes) -> Input:
    if all(name.endswith(".gguf") for name in paths):
        paths = dict(zip(_fixed_gguf_names(len(paths)), paths.values(), strict=True))
    fingerprints = [fingerprint(path) for path in paths.values()]
    order = LocalOrder({name: str(path) for name, path in paths.items()}, fingerprints, Origin(notes.entries))
    return Input(order, sum(size for size, *_ in fingerprints))


def _fixed_gguf_names(count: int) -> list[str]:
    """So that a renamed file changes no key."""
    if count == 1:
        return ["model.gguf"]
    return [f"model-{number:05}-of-{count:05}.gguf" for number in range(1, count + 1)]


def text_input(setting: str, option: str) -> Input:
    path = Path(setting).expanduser().absolute()
    if not path.is_file():
        raise UserError(f"{path}: no such file. Correct {option}.")
    return local_input({ROWS_FILE if path.suffix.lower() in ROW_SUFFIXES else "text.txt": path}, Notes())

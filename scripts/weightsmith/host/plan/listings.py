"""What a remote source holds, learned before any job starts. A Hub source is asked once, and then pinned."""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json, parse_json
from weightsmith.host.config.addresses import HubAddress, Links
from weightsmith.host.config.pins import pin_source, read_pins
from weightsmith.host.network import trust_on_host
from weightsmith.model.companions import CARD
from weightsmith.model.names import CONFIG
from weightsmith.records.codec import from_json
from weightsmith.records.pins import PinnedSource
from weightsmith.sources.digests import has_digest
from weightsmith.sources.layout import ADAPTER_CONFIG
from weightsmith.sources.purpose import CARD_BYTES, task_in_card
from weightsmith.sources.weight_sets import INDEX_SUFFIX


@dataclass(frozen=True)
class LinkListing:
    address: Links
    chosen: None = None
    task: str = ""
    nested: list[str] = field(default_factory=list)

    def address_of(self, name: str) -> str:
        """Returns how a message names a file, which is never by its URL."""
        return f"the link to {name}"

    @property
    def names(self) -> list[str]:
        """The files' names, less an index. That can't be read yet, and the shards' names say as much."""
        return sorted(name for name in self.address.files if not name.endswith(INDEX_SUFFIX))

    def extract(self, name: str, select: Callable[[Json], Any]) -> Any:
        """Refuses, since no link is followed while planning."""
        raise UserError(f"{name} can't be read before it is downloaded.")


@dataclass(frozen=True)
class HubListing:
    address: HubAddress
    pinned: PinnedSource
    nested: list[str] = field(default_factory=list)

    def address_of(self, name: str) -> str:
        """Returns a file's hf:// address, for a message."""
        return str(replace(self.address, path=posixpath.join(self.pinned.folder, name)))

    @property
    def names(self) -> list[str]:
        """The files in the pinned folder."""
        return list(self.pinned.files)

    @property
    def chosen(self) -> str | None:
        """The file that the address names, if it does not name a folder."""
        return PurePosixPath(self.address.path).name if self.address.path != self.pinned.folder else None

    @property
    def task(self) -> str:
        """What the model's card says that it is for, or an empty text."""
        return str(self.pinned.facts.get(CARD, ""))

    def download_params(self, names: list[str]) -> Json:
        """Returns the parameters of the step that downloads these files."""
        return {
            "repository": self.address.repository,
            "commit": self.pinned.commit,
            "folder": self.pinned.folder,
            "files": {n: self.pinned.files[n] for n in names},
        }

    def extract(self, name: str, select: Callable[[Json], Any]) -> Any:
        """Returns what `select` takes from a small JSON file. It is kept in the pin, so the Hub is asked once."""
        if name not in self.pinned.facts:
            self.pinned.facts[name] = select(parse_json(self._read(name), name))
        return self.pinned.facts[name]

    def with_task(self) -> "HubListing":
        """Reads a model's card, unless that has been done."""
        files = self.pinned.files
        is_model = CONFIG in files or ADAPTER_CONFIG in files
        if is_model and CARD in files and CARD not in self.pinned.facts and files[CARD]["size"] <= CARD_BYTES:
            self.pinned.facts[CARD] = task_in_card(self._read(CARD))
        return self

    def _read(self, name: str) -> bytes:
        from weightsmith.sources.hub import read_small_file

        trust_on_host()
        return read_small_file(self.download_params([name]), name)


def list_hub(address: HubAddress, *, online: bool = True) -> HubListing:
    """Returns the pinned listing, or else asks the Hub. A job that plans again is not `online`."""
    pinned = read_pins().sources.get(str(address))
    # 0.1.0 pinned the asterisks that the Hub shows for a gated file's digest.
    if pinned and all(map(has_digest, pinned.files.values())):
        # Up to 0.2.0 no card was read. Only a likely reranker is worth the network that a pin otherwise spares.
        listing = HubListing(address, pinned)
        return listing.with_task() if "rank" in address.repository.lower() else listing
    if not online:
        raise UserError(f"{address} was not pinned when the run began. Run again.")
    # Imported here because a pinned source needs no Hub client, and importing one takes time.
    from weightsmith.sources.hub import resolve

    trust_on_host()
    listed = resolve(address.repository, pinned.commit if pinned else address.revision, address.path)
    pinned = from_json(listed, PinnedSource, f"{address}: the Hub's listing is malformed", "Try again later.")
    return HubListing(address, pinned, list(listed["nested"])).with_task()


def remember(listing: HubListing) -> None:
    """Keeps a source that has turned out usable, so that a branch stays at its commit."""
    pin_source(str(listing.address), listing.pinned)

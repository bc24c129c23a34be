"""weightsmith.lock.json: what the names of Hub branches and image tags meant when a working folder first asked."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from weightsmith.base.jsonfiles import Json

LicenceFile = Annotated[str, Meta(pattern=r"\A\w[\w-]*(\.(?i:txt|md))?\Z")]


class Licence(Struct, frozen=True, omit_defaults=True):
    name: str | None
    files: dict[LicenceFile, str]
    """The text of each."""
    own_name: str | None = None
    link: str | None = None
    """These two say which licence it is, where the Hub calls it `other`."""


class PinnedSource(Struct, frozen=True):
    commit: str
    folder: str
    files: dict[str, Json]
    """Each with its `size`, and the `sha256` or `git_sha1` by which the Hub knows it."""
    licence: Licence | None = None
    facts: Json = {}
    """What planning has read from its JSON files, so that a pinned source needs no network."""


class Pins(Struct, omit_defaults=True):
    format_version: Literal[1]
    sources: dict[str, PinnedSource]
    images: dict[str, Annotated[str, Meta(pattern=r"\Asha256:[0-9a-f]{64}\Z")]] = {}

"""A step as the store and the provenance record it, and where a source's files came from."""

from typing import Literal

from msgspec import Struct

from weightsmith.base.jsonfiles import Json
from weightsmith.records.codec import Digest, require_plain_names
from weightsmith.records.notes import Note, StepNotes

NO_ISOLATION = "none"
FETCH_STEP = "sources.fetch"
# Somebody's files have this name among a manifest's sources, and so among those of all that is made from them.
GIVEN_ROLE = "given"
GATE_STEP_PREFIX = "evaluate."


class Identity(Struct, frozen=True, kw_only=True):
    """All that a step's key is computed from."""

    step: str
    """Its stable name, which says nothing of where its code is."""
    params: Json
    code: str
    """The digest of its code and of its environment variables."""
    recipe: str
    inputs: dict[str, Digest]


class ImageUsed(Struct, frozen=True):
    name: str
    sha256: Digest


class Step(Identity, frozen=True, kw_only=True):
    """As a provenance lists it: with nothing that differs between two runs that give the same bytes."""

    key: Digest
    image: ImageUsed
    isolation: str
    outputs: dict[str, Digest]

    def __post_init__(self) -> None:
        require_plain_names(*self.outputs)


class StoredStep(Step, frozen=True, kw_only=True):
    format_version: Literal[1]
    seconds: float
    peak_memory_bytes: int
    notes: StepNotes
    run: str = ""
    """The run in which it was computed."""
    threads: int = 0
    cpu_seconds: float = 0
    """Of all its processes, the container's included."""
    unwritten: list[str] = []
    """The outputs that exist only as digests, as a checkpoint's weights do."""
    stand_ins: dict[str, Digest] = {}
    """The files that later steps read in their place. They are in no key."""
    borrowed: dict[str, str] = {}
    """Further stand-ins that are not stored, since they are inputs. Each is given as `role/name`."""

    def __post_init__(self) -> None:
        require_plain_names(*self.outputs, *self.stand_ins, *self.borrowed)

    @property
    def blobs(self) -> list[str]:
        """The digests of the files that the store must have for it."""
        written = [digest for name, digest in self.outputs.items() if name not in self.unwritten]
        return [*written, *self.stand_ins.values()]


class Origin(Struct, frozen=True, omit_defaults=True):
    notes: list[Note]
    uri: str | list[str] | None = None
    """None for local files, whose path would tell of the user's machine."""
    files: dict[str, Digest] = {}

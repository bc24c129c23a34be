"""handoff.json: a model's checked portable artifacts, on their way to the device that builds their engines."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from weightsmith.base.jsonfiles import Json
from weightsmith.records.codec import Digest, require_plain_names
from weightsmith.records.evaluation import Evaluation
from weightsmith.records.pins import Licence
from weightsmith.records.steps import Origin, StoredStep
from weightsmith.records.verdict import Check

HANDOFF_FILE = "handoff.json"


class Part(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One step's output, in a folder beside the record, and how it came about."""

    files: Annotated[dict[str, Digest], Meta(min_length=1)]
    sources: dict[str, Origin]
    steps: list[StoredStep]
    budget_checks: list[Check] = []

    def __post_init__(self) -> None:
        require_plain_names(*self.files)


class EnginePlan(Struct, frozen=True):
    """What the device is expected to build. It chooses the limits again, for the board that it finds."""

    builder: str
    built_from: str
    device: str
    context: int
    estimated_bytes: int
    usable_bytes: int

    def in_words(self) -> str:
        """Returns two sentences on what the device will build, and on the memory that this needs."""
        needed, usable = (f"{size / 1e9:.1f} GB" for size in (self.estimated_bytes, self.usable_bytes))
        return (
            f"{self.builder} will build it from {self.built_from}, with a context of {self.context:,} tokens. It needs "
            f"about {needed} of the {usable} usable on {self.device}."
        )


class HandoffRecord(Struct, frozen=True):
    format_version: Literal[1]
    engines: Annotated[dict[Annotated[str, Meta(pattern="^engine-")], str], Meta(min_length=1)]
    """The builder of each target."""
    options: dict[str, Json]
    licences: dict[Annotated[str, Meta(pattern=r"\A(source|base|draft)\Z")], Licence]
    images: dict[str, Json]
    """The packages of each image, by its recipe."""
    parts: dict[str, Part]
    evaluations: dict[str, Evaluation] = {}
    """For each target, that of the artifact which its engine will be built from."""
    plans: dict[str, EnginePlan] = {}
    beside: dict[str, Digest] = {}
    """The files that are there for people to read."""

    def __post_init__(self) -> None:
        require_plain_names(*self.parts, *self.beside)

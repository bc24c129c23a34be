"""handoff.json: a model's checked portable artifacts, on their way to the device that builds their engines."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from weightsmith.jsonfiles import Json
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


class HandoffRecord(Struct, frozen=True):
    format_version: Literal[1]
    engines: Annotated[dict[Annotated[str, Meta(pattern="^engine-")], str], Meta(min_length=1)]
    """The builder of each target."""
    options: dict[str, Json]
    licences: dict[Annotated[str, Meta(pattern=r"\A(source|base)\Z")], Licence]
    images: dict[str, Json]
    """The packages of each image, by its recipe."""
    parts: dict[str, Part]
    evaluations: dict[str, Evaluation] = {}
    """For each target, that of the artifact which its engine will be built from."""

    def __post_init__(self) -> None:
        require_plain_names(*self.parts)

"""provenance.json: an in-toto statement with a SLSA predicate. docs/publishing.md describes its parts."""

from typing import Annotated

from msgspec import Meta, Struct, field

from weightsmith.base.jsonfiles import Json
from weightsmith.records.codec import Digest, require_plain_names
from weightsmith.records.steps import Step
from weightsmith.records.verdict import Figures

PROVENANCE = "provenance.json"
# The last part is the format's version.
BUILD_TYPE = "urn:weightsmith:build:1"

Uri = str | Annotated[list[str], Meta(min_length=1)] | None


class DigestSet(Struct, frozen=True):
    sha256: Digest


class Resource(Struct, frozen=True, omit_defaults=True):
    name: str
    digest: DigestSet
    annotations: Json = {}


class GateClaim(Struct, frozen=True):
    """What the record says that eval.json says."""

    passed: bool | None = None
    level: str | None = None
    quality: Figures = {}
    quantized_source: bool = False


class ResultFile(Struct, frozen=True, omit_defaults=True):
    name: str
    digest: DigestSet
    annotations: GateClaim | None = None

    def __post_init__(self) -> None:
        require_plain_names(self.name)


class ExternalParameters(Struct, frozen=True):
    name: str
    target: str
    options: dict[str, Json]
    sources: dict[str, Uri]
    """By role."""

    def __post_init__(self) -> None:
        if "source" not in self.sources:
            raise ValueError("it names no source")


class InternalParameters(Struct, frozen=True):
    platform: str
    isolated: bool
    steps: Annotated[list[Step], Meta(min_length=1)]


class BuildDefinition(Struct, frozen=True, rename="camel"):
    build_type: Annotated[str, Meta(pattern="^urn:weightsmith:build:")]
    external_parameters: ExternalParameters
    internal_parameters: InternalParameters
    resolved_dependencies: list[Resource]


class Version(Struct, frozen=True, omit_defaults=True):
    weightsmith: str
    commit: str | None = None


class BuilderDetails(Struct, frozen=True, rename="camel"):
    id: str
    version: Version
    builder_dependencies: list[Resource]


class RunDetails(Struct, frozen=True):
    builder: BuilderDetails
    byproducts: list[ResultFile]


class Predicate(Struct, frozen=True, rename="camel"):
    build_definition: BuildDefinition
    run_details: RunDetails


class Statement(Struct, frozen=True, kw_only=True, rename="camel"):
    type: str = field(default="https://in-toto.io/Statement/v1", name="_type")
    subject: Annotated[list[ResultFile], Meta(min_length=1)]
    predicate_type: str = "https://slsa.dev/provenance/v1"
    predicate: Predicate

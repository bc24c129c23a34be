"""A provenance.json from anywhere. It is data: it names no local file, no image and no command that we would use."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.records.codec import from_json
from weightsmith.records.evaluation import EVALUATION
from weightsmith.records.provenance import PROVENANCE, GateClaim, Resource, ResultFile, Statement, Uri
from weightsmith.records.releases import COMMITS
from weightsmith.records.steps import Step


@dataclass(frozen=True)
class Record:
    origin: str
    name: str
    target: str
    options: dict[str, Json]
    sources: dict[str, Uri]
    source_files: dict[str, str]
    """By `role/name`."""
    steps: list[Step]
    files: dict[str, str]
    beside: dict[str, str]
    gate: GateClaim
    platform: str
    version: str
    commit: str | None
    statement: Json = field(repr=False, compare=False)
    """The whole file, as it was read."""

    def files_of(self, role: str) -> dict[str, str]:
        """Returns the digests of one input's files, such as those of `source`, by their names."""
        prefix = f"{role}/"
        return {name.removeprefix(prefix): each for name, each in self.source_files.items() if name.startswith(prefix)}


def parse_record(value: Json, origin: str) -> Record:
    """Parses a statement, and refuses one that is not Weightsmith's. Messages name it as `origin`."""
    fault = f"{origin}: not a record of Weightsmith's, or from a later release"
    statement = from_json(value, Statement, fault, "Do not trust it, or upgrade Weightsmith.")
    definition, details = statement.predicate.build_definition, statement.predicate.run_details
    asked, version = definition.external_parameters, details.builder.version
    claim = next((file.annotations for file in details.byproducts if file.name == EVALUATION), None)
    return Record(
        origin=origin,
        name=asked.name,
        target=asked.target,
        options=asked.options,
        sources=asked.sources,
        source_files=_digests(definition.resolved_dependencies),
        steps=definition.internal_parameters.steps,
        files=_digests(statement.subject),
        beside=_digests(details.byproducts),
        gate=claim or GateClaim(),
        platform=definition.internal_parameters.platform,
        version=version.weightsmith,
        commit=version.commit or COMMITS.get(version.weightsmith),
        statement=value,
    )


def _digests(files: Iterable[Resource | ResultFile]) -> dict[str, str]:
    return {file.name: file.digest.sha256 for file in files}


def read_record(path: Path) -> Record:
    """Reads a provenance.json, given that file or a result's folder."""
    path = path / PROVENANCE if path.is_dir() else path
    if not path.is_file():
        raise UserError(f"{path}: no such file. Name a folder of results/<name>/<target>, or a copy of one.")
    return parse_record(read_json(path), str(path))

"""What a rule outputs: a small file that names content by digest and says how it came about."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from weightsmith.build.digests import has_digest, value_digest
from weightsmith.build.files import load_record, save_record
from weightsmith.build.store import blob_path
from weightsmith.errors import UserError
from weightsmith.jsonfiles import Json

MANIFEST_VERSION = 1


@dataclass(frozen=True)
class Manifest:
    files: dict[str, str]
    """The digest of each file."""
    outside: dict[str, str] = field(default_factory=dict)
    """Where the files are that are not in the store."""
    sources: dict[str, Json] = field(default_factory=dict)
    steps: list[Json] = field(default_factory=list)
    """The records of all steps that led here, in an order in which they can run."""

    @property
    def digest(self) -> str:
        return value_digest(self.files)

    def path(self, name: str) -> Path:
        return Path(self.outside[name]) if name in self.outside else blob_path(self.files[name])

    def changed_files(self) -> list[str]:
        return [name for name in self.files if not self._is_whole(name)]

    def _is_whole(self, name: str) -> bool:
        path, blob = self.path(name), blob_path(self.files[name])
        linked = path.exists() and blob.exists() and path.samefile(blob)
        return has_digest(blob if linked else path, self.files[name])

    def save(self, path: Path) -> None:
        save_record(path, {"format_version": MANIFEST_VERSION, **asdict(self)})


def is_plain_name(name: str) -> bool:
    """Whether a file name from elsewhere stays inside its folder."""
    return name.isprintable() and "\\" not in name and all(part not in ("", ".", "..") for part in name.split("/"))


def find_manifest(path: Path) -> Manifest | None:
    record = load_record(path) or {}
    is_ours = record.pop("format_version", None) == MANIFEST_VERSION
    return Manifest(**record) if is_ours and record.keys() == Manifest.__dataclass_fields__.keys() else None


def load_manifest(path: Path) -> Manifest:
    if manifest := find_manifest(path):
        return manifest
    raise UserError(f"{path}: missing or damaged. Run again, and it will be made anew.")


def joint_history(manifests: Iterable[Manifest]) -> tuple[dict[str, Json], list[Json]]:
    sources: dict[str, Json] = {}
    steps: dict[str, Json] = {}
    for manifest in manifests:
        sources |= manifest.sources
        steps |= {record["key"]: record for record in manifest.steps}
    return sources, list(steps.values())

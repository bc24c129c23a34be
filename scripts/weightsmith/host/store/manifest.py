"""What a rule outputs: a small file that names content by digest and says how it came about."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from msgspec import Struct

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import read_json
from weightsmith.host.files import load_record, save_record
from weightsmith.host.store.digests import value_digest
from weightsmith.host.store.store import blob_path, is_copy_of_blob
from weightsmith.records.codec import from_json
from weightsmith.records.steps import Origin, StoredStep
from weightsmith.records.sweep import Trial
from weightsmith.records.verdict import VERDICT_FILE, Check, Verdict


class Manifest(Struct, frozen=True):
    files: dict[str, str]
    """The digest of each file."""
    outside: dict[str, str] = {}
    """Where the files are that are not in the store."""
    sources: dict[str, Origin] = {}
    steps: list[StoredStep] = []
    """All steps that led here, in an order in which they can run."""
    budget_checks: list[Check] = []
    """For a judge: the user's budgets, which its verdict has met."""
    sweep: list[Trial] = []
    """For a mix whose size is searched for: the trials that have led to it."""
    run: str = ""
    """For a result: the run that released it."""
    plan_digest: str = ""
    """For a result or a hand-off: that of its order."""
    unwritten: list[str] = []
    """The files that exist only as digests, as a checkpoint's weights do."""
    stand_ins: dict[str, str] = {}
    """The digests of the files that a step reads in their place. They are in no key."""
    format_version: Literal[1] = 1

    @property
    def digest(self) -> str:
        """The digest of the files' names and contents, by which they enter a later step's key."""
        return value_digest(self.files)

    @property
    def present(self) -> dict[str, str]:
        """The digests of the files that a step is shown, by their names."""
        return {name: each for name, each in (self.files | self.stand_ins).items() if name not in self.unwritten}

    def path(self, name: str) -> Path:
        """Returns where a file is: in the store, or in the user's own folder."""
        if name in self.outside:
            return Path(self.outside[name])
        return blob_path(self.stand_ins.get(name) or self.files[name])

    def changed_files(self) -> list[str]:
        """Returns the names of the files that are missing, or no longer have their digest."""
        return [name for name, digest in self.present.items() if not is_copy_of_blob(self.path(name), digest)]

    def verdict(self) -> Verdict:
        """Returns the verdict in a judge's output, with the checks of its budgets."""
        path = self.path(VERDICT_FILE)
        verdict = from_json(read_json(path), Verdict, f"{path}: not a verdict", "Upgrade Weightsmith.")
        verdict.checks += self.budget_checks
        return verdict

    def save(self, path: Path) -> None:
        """Writes the manifest as a rule's output, whole or not at all."""
        save_record(path, self)


def find_manifest(path: Path) -> Manifest | None:
    """Returns the manifest at `path`, or None if it is missing or damaged."""
    return load_record(path, Manifest)


def load_manifest(path: Path) -> Manifest:
    """Returns the manifest at `path`, or says how to have it made again."""
    if manifest := find_manifest(path):
        return manifest
    raise UserError(f"{path}: missing or damaged. Run again, and it will be made anew.")


def joint_history(manifests: Iterable[Manifest]) -> tuple[dict[str, Origin], list[StoredStep]]:
    """Returns the sources and the steps behind all these manifests, each step once and after its inputs."""
    sources: dict[str, Origin] = {}
    steps: dict[str, StoredStep] = {}
    for manifest in manifests:
        sources |= manifest.sources
        steps |= {step.key: step for step in manifest.steps}
    return sources, list(steps.values())

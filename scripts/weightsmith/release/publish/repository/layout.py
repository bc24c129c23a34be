"""Where a repository keeps what, and how each result's folder is put together from it again.

The GGUF files lie at the top, where llama.cpp and Ollama look. All else of a result is in records/<target>/.
"""

import itertools
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from weightsmith.base.disk import require_space
from weightsmith.base.errors import UserError, listing, printable
from weightsmith.host.files import files_below
from weightsmith.model.gguf.projector import PROJECTOR_PREFIX
from weightsmith.model.gguf.shards import joined, shards_among
from weightsmith.records.provenance import PROVENANCE
from weightsmith.release.results.record import Record, read_record
from weightsmith.release.results.verification import TRANSPORT

RECORDS = "records"
PLOT = "quality.svg"


def is_record(name: str) -> bool:
    """Returns whether a path in a repository is records/<target>/provenance.json."""
    return name.startswith(f"{RECORDS}/") and name.endswith(f"/{PROVENANCE}") and name.count("/") == 2


def stored_as(name: str, names: Collection[str]) -> list[str]:
    """Returns those of `names` that hold a record's file: itself, its shards, or both."""
    return [*([name] if name in names else []), *shards_among(name, names)]


def model_files_among(names: Collection[str]) -> list[str]:
    """Returns the GGUF files that stand for a model: no projector, and of shards only the first."""
    return sorted(
        name for name in names if re.fullmatch(rf"(?!{PROJECTOR_PREFIX}|.*-(?!00001)\d{{5}}-of-).*\.gguf", name)
    )


@dataclass(frozen=True)
class Member:
    root: Path
    folder: Path
    record: Record

    def stored(self) -> dict[str, list[str]]:
        """Returns, for each file of the record, the files at the repository's top that hold it."""
        names = [path.name for path in self.root.iterdir() if path.is_file()]
        return {name: stored_as(name, names) for name in self.record.files}

    @property
    def is_here(self) -> bool:
        """Whether this quant was downloaded. A projector belongs to all of them, so it does not count."""
        return bool(next(iter(self.stored().values())))

    def assemble(self, target: Path) -> Path:
        """Makes the result's folder as it was built in `target`, of links where the repository has a whole file."""
        links = files_below(self.folder)
        for name, stored in self.stored().items():
            # Or the check would be of a file that nobody runs.
            if name in links or (name in stored and len(stored) > 1):
                raise UserError(f"{self.root} has {name} twice, whole or in shards. Keep only one copy, at the top.")
            if stored == [name]:
                links[name] = self.root / name
            elif stored:
                _join([self.root / shard for shard in stored], target / name)
        for name, path in links.items():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).symlink_to(path.absolute())
        return target


def _join(shards: list[Path], whole: Path) -> None:
    whole.parent.mkdir(parents=True, exist_ok=True)
    require_space(whole.parent, sum(shard.stat().st_size for shard in shards))
    with whole.open("wb") as file:
        file.writelines(joined(shards))


def members_of(root: Path) -> list[Member]:
    """Returns every result that a repository has a record of, whether or not its files are there."""
    paths = sorted(root.glob(f"{RECORDS}/*/{PROVENANCE}"))
    return [Member(root, path.parent, read_record(path)) for path in paths]


def members_named(path: Path) -> list[Member]:
    """Returns the results that a repository, one of its GGUF files or one of its records stands for, or none."""
    folder = path.parent if path.name == PROVENANCE else path
    if folder.absolute().parent.name == RECORDS and (folder / PROVENANCE).is_file():
        member = Member(folder.absolute().parents[1], folder, read_record(folder))
        return [member] if member.is_here else []
    root = path if path.is_dir() else path.parent
    if (root / PROVENANCE).exists() or not (members := members_of(root)):
        return []
    if path.is_dir():
        wanted = [member for member in members if member.is_here]
    else:
        wanted = [
            member for member in members if member.is_here and path.name in itertools.chain(*member.stored().values())
        ]
    if not wanted:
        names = printable(listing(next(iter(member.record.files)) for member in members))
        raise UserError(f"{path} is none of the files that {root / RECORDS} describes, and holds none: {names}.")
    return wanted


def unrecorded(root: Path) -> list[str]:
    """Returns the files of a repository that belong to no record."""
    members = members_of(root)
    covered = {name for member in members for stored in member.stored().values() for name in stored}
    folders = tuple(f"{RECORDS}/{member.folder.name}/" for member in members)
    return [
        name
        for name in files_below(root)
        if name not in covered and not name.startswith(folders) and name.partition("/")[0] not in TRANSPORT
    ]

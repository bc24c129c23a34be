"""Gathers a model's GGUF results into the files of a repository."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from weightsmith.base.disk import require_space
from weightsmith.base.errors import UserError, listing
from weightsmith.host.config.targets import TARGETS, find_target
from weightsmith.model.gguf.shards import joined, split
from weightsmith.records.evaluation import Evaluation
from weightsmith.records.provenance import PROVENANCE
from weightsmith.release.publish.repository.layout import RECORDS
from weightsmith.release.results.origins import mixed_sources_in
from weightsmith.release.results.record import Record
from weightsmith.targets.format import Target
from weightsmith.targets.gguf.format import GGUF
from weightsmith.targets.gguf.kinds import AUTO


@dataclass(frozen=True)
class Quant:
    record: Record
    gate: Evaluation
    files: Mapping[str, Path]
    """All of the result's, by their names in it."""


def gguf_results(folder: Path) -> list[Path]:
    """Returns the GGUF results in results/<name>, and refuses those of several sources."""
    names = [name for name, target in TARGETS.items() if isinstance(target, Target) and target.format is GGUF]
    names += sorted(path.name for path in folder.glob(f"{GGUF.name}-{AUTO}-*") if find_target(path.name))
    found = [folder / name for name in names if (folder / name / PROVENANCE).is_file()]
    if not found:
        raise UserError(
            f"{folder} is not a result, and holds no GGUF result. Name results/<name> for all of a model's GGUF files, "
            "or results/<name>/<target> for one result of any format."
        )
    if mixed := mixed_sources_in(folder, found):
        raise UserError(mixed)
    return found


def refuse_incomparable(quants: Sequence[Quant]) -> None:
    """Refuses quants that were measured on different texts, since one table would compare them."""
    groups: dict[object, list[str]] = {}
    for quant in quants:
        measured_on = (quant.record.files_of("text"), quant.record.files_of("tasks") if quant.gate.tasks else None)
        settings = {key: quant.record.options.get("eval", {}).get(key) for key in ("tokens", "chat_turns")}
        groups.setdefault(str((measured_on, settings)), []).append(quant.record.target)
    if len(groups) > 1:
        apart = "; and ".join(listing(targets) for targets in groups.values())
        raise UserError(
            f"These were measured on different texts or tasks, so one card can't compare them: {apart}. Build them "
            "in one command. The conversions will come from the cache."
        )


def gather(quants: Sequence[Quant], most_bytes: int, scratch: Path) -> dict[str, Path]:
    """Returns the repository's files by their paths in it, with any GGUF over `most_bytes` split into `scratch`."""
    files: dict[str, Path] = {}
    digests: dict[str, str] = {}
    for quant in quants:
        record = quant.record
        for name, path in quant.files.items():
            if name not in record.files:
                files[f"{RECORDS}/{record.target}/{name}"] = path
            elif name in digests and digests[name] != record.files[name]:
                raise UserError(f"Two of these results have a different {name}. Build them again in one command.")
            elif name not in digests:
                digests[name] = record.files[name]
                # llama.cpp reads a projector only whole.
                is_split = path.stat().st_size > most_bytes and name == next(iter(record.files))
                files |= {
                    each.name: each
                    for each in (_split(path, digests[name], most_bytes, scratch) if is_split else [path])
                }
    return files


def _split(path: Path, digest: str, most_bytes: int, scratch: Path) -> list[Path]:
    require_space(scratch, path.stat().st_size)
    shards, again = split(path, most_bytes, scratch), hashlib.sha256()
    for block in joined(shards):
        again.update(block)
    if again.hexdigest() != digest:
        raise UserError(
            f"The shards of {path.name} would not match its record. Publish it whole, with a larger --split."
        )
    return shards

"""Notices where one name in results/ has come to stand for two models, as with `runA/final` and `runB/final`."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from weightsmith.base.errors import listing
from weightsmith.host.files import load_record
from weightsmith.host.locations import RESULTS
from weightsmith.host.snakemake import ledger
from weightsmith.host.store.digests import value_digest
from weightsmith.records.provenance import PROVENANCE, Statement

NORMALIZE_STEP = "sources.normalize"
APART = "To keep two models apart, give each a name of its own, as with `--name`."


def model_digest(statement: Statement) -> str:
    """Returns a digest of the canonical checkpoint, which is the same from any place or format."""
    steps = statement.predicate.build_definition.internal_parameters.steps
    return value_digest([step.outputs for step in steps if step.step == NORMALIZE_STEP])


def warn_of_replacing(folder: Path, new: Statement) -> None:
    """Warns where a new result is about to replace one of another model."""
    if (old := load_record(folder / PROVENANCE, Statement)) and model_digest(old) != model_digest(new):
        ledger.warn(f"{folder} was made from another source, and has been replaced. {APART}")


def mixed_sources(name: str) -> str | None:
    """Returns a warning if a model's results do not all come from one source."""
    return mixed_sources_in(RESULTS / name, sorted((RESULTS / name).glob("[!.]*/")))


def mixed_sources_in(folder: Path, results: Iterable[Path]) -> str | None:
    """Returns a warning that groups these results by their sources, if they have several."""
    groups: dict[str, list[str]] = {}
    for target, statement in _statements(results).items():
        groups.setdefault(model_digest(statement), []).append(target)
    if len(groups) < 2:
        return None
    apart = "; ".join(f"{listing(targets)} from {digest[:8]}" for digest, targets in groups.items())
    return f"{folder} mixes {len(groups)} different sources: {apart}. Build the older targets again. {APART}"


def _statements(results: Iterable[Path]) -> Mapping[str, Statement]:
    return {path.name: statement for path in results if (statement := load_record(path / PROVENANCE, Statement))}

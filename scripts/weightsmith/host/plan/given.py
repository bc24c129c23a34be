"""Somebody's files in the place of a model's artifact. They are checked and measured, and never released."""

from dataclasses import dataclass, replace
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.engines.builders import EngineTarget
from weightsmith.host.config.checking import GivenFiles
from weightsmith.host.locations import WORK, work
from weightsmith.host.plan.planned_model import PlannedModel, artifact_manifest
from weightsmith.host.store.digests import fingerprint
from weightsmith.records.orders import AssessOrder, LocalOrder
from weightsmith.records.steps import GIVEN_ROLE, Origin


def assessment_path(model: str = "{model}") -> str:
    """Returns the file that a run is asked for to have the files assessed. It has the shape of eval.json."""
    return str(WORK / "assessments" / f"{model}.json")


@dataclass(frozen=True)
class Given:
    manifest: str
    """The one that our own artifact or engine would have, so that the same rules take it."""
    taking: LocalOrder
    assessing: AssessOrder
    parts: dict[str, str]
    """The manifests that the assessment joins, by their roles."""
    is_verified: bool


def plan_given(model: PlannedModel, given: GivenFiles) -> tuple[PlannedModel, Given]:
    """Plans the files as the model's first target. Also returns the model without targets, which so has no result."""
    name, target = next(iter(model.targets.items()))
    if name in model.refusals:
        raise UserError(f"{model.name}: {model.refusals[name]}")
    if (engine := model.engines.get(name)) and (name in model.deferred or engine.is_cross_compiled):
        raise UserError(f"{model.name}: this engine is for {engine.device}. Check its files there.")
    paths = {file: Path(path).expanduser().absolute() for file, path in given.files.items()}
    if missing := [path for path in paths.values() if not path.is_file()]:
        raise UserError(f"{missing[0]}: no such file. Correct models.{model.name}.given.files.")
    places, fingerprints = {file: str(path) for file, path in paths.items()}, list(map(fingerprint, paths.values()))
    parts, is_engine = model.release_inputs(name), isinstance(target, EngineTarget)
    if not isinstance(target, EngineTarget):
        # A Hugging Face folder takes the place of the checkpoint, which is what the gate judges.
        parts["artifact"] = work(artifact_manifest(target), model.name)
    if not given.verify:
        parts.pop("verdict", None)
    planned = Given(
        manifest=parts["engine" if is_engine else "artifact"],
        taking=LocalOrder(places, fingerprints, Origin([]), role=GIVEN_ROLE),
        assessing=AssessOrder(name, model.engines[name].portable.name if is_engine else name),
        parts=parts,
        is_verified=given.verify,
    )
    return replace(model, targets={}, engines={name: model.engines[name]} if is_engine else {}), planned

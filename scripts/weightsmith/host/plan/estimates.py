"""How much disk the planned steps will take at least. Images and the gate's logits are left out."""

from collections.abc import Collection, Iterable

from weightsmith.host.locations import work
from weightsmith.host.plan.planned_model import PlannedModel, artifact_manifest
from weightsmith.targets.formats import ARTIFACTS

# Saved buffers and a second copy of a tied head are left out, which are a third of the smallest models.
LEAST_SHARE_COPIED = 0.65
WRITTEN_OUT = "hf/artifact"


def least_space(models: Iterable[PlannedModel], planned: Collection[str]) -> dict[str, int]:
    """Returns, for each planned output, the bytes of that step and of those that must run if it does."""
    needed: dict[str, int] = {}
    for model in models:
        artifacts = [*ARTIFACTS.values(), *model.artifacts]
        sizes = {artifact_manifest(each): int(model.least_parameters * each.traits.bits / 8) for each in artifacts}
        sizes |= _checkpoint_bytes(model, max(sizes["checkpoint"], _copied_bytes(model)))
        sizes["source"] = model.download_bytes
        own = {role: size for role, size in sizes.items() if work(role, model.name) in planned}
        total = sum(own.values())
        with_followers = {"source": total, "checkpoint": total - own.get("source", 0)}
        # Only that step can tell whether normalize has written the files already.
        with_followers[WRITTEN_OUT] = 0
        needed |= {work(role, model.name): with_followers.get(role, size) for role, size in own.items()}
    return needed


def _checkpoint_bytes(model: PlannedModel, size: int) -> dict[str, int]:
    """Returns what normalize and the target `hf` each have to write of a checkpoint of this size."""
    layout = model.survey.layouts.get("base") or model.survey.layouts.get("source")
    if layout and not all(name.endswith(".safetensors") for name in layout.weights):
        return {"checkpoint": size, WRITTEN_OUT: 0}
    # A download may be the very file that is wanted.
    return {"checkpoint": 0, WRITTEN_OUT: 0 if model.download_bytes else size}


def _copied_bytes(model: PlannedModel) -> int:
    """Returns what the checkpoint takes where a config does not give the count of parameters."""
    spec = model.survey.spec
    is_uncounted = spec is not None and not spec.parameters and model.source_kind == "hf"
    return int(model.survey.inputs["source"].size * LEAST_SHARE_COPIED) if is_uncounted else 0

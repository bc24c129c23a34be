"""How much disk the planned steps will take at least. Images and the gate's logits are left out."""

from collections.abc import Collection, Iterable

from weightsmith.host.locations import work
from weightsmith.host.plan.planned_model import PlannedModel, artifact_manifest
from weightsmith.targets.formats import ARTIFACTS


def least_space(models: Iterable[PlannedModel], planned: Collection[str]) -> dict[str, int]:
    """For each planned output, the bytes of that step and of those that must run if it does."""
    needed: dict[str, int] = {}
    for model in models:
        sizes = {
            artifact_manifest(each): int(model.least_parameters * each.traits.bits / 8) for each in ARTIFACTS.values()
        }
        sizes["source"] = model.download_bytes
        own = {role: size for role, size in sizes.items() if work(role, model.name) in planned}
        total = sum(own.values())
        with_followers = {"source": total, "checkpoint": total - own.get("source", 0)}
        needed |= {work(role, model.name): with_followers.get(role, size) for role, size in own.items()}
    return needed

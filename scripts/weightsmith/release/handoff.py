"""Writes handoff/<name>/, which carries a model's portable stage to the device that builds its engines."""

from collections.abc import Mapping

from msgspec import structs

from weightsmith.host.locations import HANDOFF
from weightsmith.host.store.manifest import Manifest
from weightsmith.jsonfiles import json_text
from weightsmith.model.config import CONFIG
from weightsmith.records.codec import to_json
from weightsmith.records.evaluation import Evaluation
from weightsmith.records.handoff import HANDOFF_FILE, HandoffRecord, Part
from weightsmith.records.orders import HandoffOrder
from weightsmith.records.scores import EXAMS, verdict_role
from weightsmith.release.evaluation import evaluation
from weightsmith.release.folders import fill_folder
from weightsmith.release.provenance import image_contents
from weightsmith.targets.formats import ARTIFACTS


def write_handoff(order: HandoffOrder, manifests: Mapping[str, Manifest]) -> Manifest:
    """Takes the manifests by their parts, such as `trtllm-fp16/artifact`."""
    parts = {name: Part(each.files, each.sources, each.steps, each.budget_checks) for name, each in manifests.items()}
    # The device needs only the model's sizes.
    parts["checkpoint"] = structs.replace(parts["checkpoint"], files={CONFIG: parts["checkpoint"].files[CONFIG]})
    record = HandoffRecord(
        format_version=1,
        engines=order.engines,
        options=order.options,
        licences=order.licences,
        images=image_contents(step for part in parts.values() for step in part.steps),
        parts=parts,
        evaluations={target: _evaluation(portable, manifests) for target, portable in order.portables.items()},
    )
    files = {f"{name}/{file}": digest for name, part in parts.items() for file, digest in part.files.items()}
    return fill_folder(HANDOFF / order.name, files, {HANDOFF_FILE: json_text(to_json(record))})


def _evaluation(portable: str, manifests: Mapping[str, Manifest]) -> Evaluation:
    roles = {role: f"{portable}/{role}" for role in ("artifact", "verdict", *map(verdict_role, EXAMS))}
    roles["source_verdict"] = "source_verdict"
    return evaluation(
        ARTIFACTS[portable], {role: manifests[part] for role, part in roles.items() if part in manifests}, []
    )

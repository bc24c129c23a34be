"""Writes handoff/<name>/, which carries a model's portable stage to the device that builds its engines."""

import hashlib
from collections.abc import Mapping

from msgspec import structs

from weightsmith.base.jsonfiles import json_text
from weightsmith.engines.builders import BUILDERS
from weightsmith.engines.sizing import nominal_room, refuse_too_large
from weightsmith.host.config.targets import target_named
from weightsmith.host.locations import HANDOFF
from weightsmith.host.steps.engine_sizing import size_by_files
from weightsmith.host.store.answers import keep_answers
from weightsmith.host.store.manifest import Manifest
from weightsmith.host.store.privacy import holds_users_text
from weightsmith.model.names import CONFIG
from weightsmith.records.codec import to_json
from weightsmith.records.engine_options import EngineOptions
from weightsmith.records.evaluation import Evaluation
from weightsmith.records.handoff import HANDOFF_FILE, EnginePlan, HandoffRecord, Part
from weightsmith.records.orders import DeferredEngine, HandoffOrder
from weightsmith.records.scores import EXAMS, verdict_role
from weightsmith.records.sweep import OPTIMISTIC
from weightsmith.records.verdict import VERDICT_FILE
from weightsmith.release.pages.card import CARD
from weightsmith.release.pages.handoff_readme import handoff_readme
from weightsmith.release.results.evaluation import evaluation
from weightsmith.release.results.folders import encoded, fill_folder
from weightsmith.release.results.provenance import image_contents
from weightsmith.targets.format import Target


def write_handoff(order: HandoffOrder, manifests: Mapping[str, Manifest]) -> Manifest:
    """Fills a hand-off's folder from the manifests of its parts, such as `trtllm-fp16/artifact`."""
    parts = {name: _part(name, manifest) for name, manifest in manifests.items() if name in order.parts}
    portables = {
        target: BUILDERS[engine.builder].portable(engine.precision, target_named(target).size)
        for target, engine in order.engines.items()
    }
    for target, portable in portables.items():
        keep_answers(order.name, target, manifests.get(f"{portable.name}/{verdict_role('tasks')}"))
    record = HandoffRecord(
        format_version=1,
        engines={target: engine.builder for target, engine in order.engines.items()},
        options=order.options,
        licences=order.licences,
        images=image_contents(step for part in parts.values() for step in part.steps),
        parts=parts,
        evaluations={target: _evaluation(portable, manifests) for target, portable in portables.items()},
        plans={
            target: _plan(engine, portables[target].name, order.engine_options, manifests)
            for target, engine in order.engines.items()
        },
    )
    readme = handoff_readme(order.name, record)
    record = structs.replace(record, beside={CARD: hashlib.sha256(encoded(readme)).hexdigest()})
    files = {f"{name}/{file}": digest for name, part in parts.items() for file, digest in part.files.items()}
    return fill_folder(HANDOFF / order.name, files, {HANDOFF_FILE: json_text(to_json(record)), CARD: readme})


def _part(name: str, manifest: Manifest) -> Part:
    files = manifest.files
    if name == "checkpoint":
        # The device needs only the model's sizes.
        files = {CONFIG: files[CONFIG]}
    elif holds_users_text(manifest):
        # Of the graded tasks, the scores travel and the answers stay.
        files = {VERDICT_FILE: files[VERDICT_FILE]}
    return Part(files, manifest.sources, manifest.steps, manifest.budget_checks)


def _evaluation(portable: Target, manifests: Mapping[str, Manifest]) -> Evaluation:
    roles = {role: f"{portable.name}/{role}" for role in ("artifact", "verdict", "measured", *map(verdict_role, EXAMS))}
    roles |= {"source_verdict": "source_verdict", "search": f"{portable.name}/mix"}
    inputs = {role: manifests[part] for role, part in roles.items() if part in manifests}
    return evaluation(portable.name, portable, inputs, [OPTIMISTIC] if "search" in inputs else [])


def _plan(
    engine: DeferredEngine, portable: str, options: EngineOptions, manifests: Mapping[str, Manifest]
) -> EnginePlan:
    """Refuses what the real files show not to fit, before anyone copies them."""
    builder, device = BUILDERS[engine.builder], engine.device
    room = nominal_room(device, options)
    inputs = {**manifests, "artifact": manifests[f"{portable}/artifact"]}
    sizing = size_by_files(inputs, builder, engine.precision, device, options)
    refuse_too_large(sizing, room, device)
    return EnginePlan(
        builder.title, portable, device.written, sizing.limits.context, int(sizing.run_bytes), int(room.run)
    )

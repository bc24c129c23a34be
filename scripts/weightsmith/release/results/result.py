"""Puts a checked artifact in results/, as a whole folder or not at all."""

import hashlib
from collections.abc import Mapping, Sequence

from msgspec import structs

from weightsmith.base.jsonfiles import json_text, read_json
from weightsmith.engines.builders import BUILDERS
from weightsmith.engines.folder import DESCRIPTION
from weightsmith.host.config.fit import is_smallest
from weightsmith.host.config.targets import target_named
from weightsmith.host.locations import result_folder
from weightsmith.host.store.answers import keep_answers
from weightsmith.host.store.manifest import Manifest, joint_history
from weightsmith.host.store.privacy import has_builtin_reference
from weightsmith.records.codec import to_json
from weightsmith.records.evaluation import EVALUATION, Evaluation
from weightsmith.records.known_answers import KNOWN_ANSWERS
from weightsmith.records.orders import ReleaseOrder
from weightsmith.records.provenance import PROVENANCE
from weightsmith.records.scores import verdict_role
from weightsmith.records.steps import StoredStep
from weightsmith.records.sweep import OPTIMISTIC
from weightsmith.release.pages.card import CARD, licence_files, model_card
from weightsmith.release.pages.engine_usage import example_files
from weightsmith.release.results.disclosure import without_rows
from weightsmith.release.results.evaluation import artifact_of, evaluation
from weightsmith.release.results.folders import encoded, fill_folder, require_whole
from weightsmith.release.results.origins import warn_of_replacing
from weightsmith.release.results.provenance import provenance
from weightsmith.targets.format import Target

BUILTIN_TEXT = "Its figures are on Weightsmith's built-in text, since a hand-off does not carry your own."


def release(order: ReleaseOrder, inputs: Mapping[str, Manifest]) -> Manifest:
    """Fills a result's folder with the artifact, its card and its records, and returns its manifest."""
    target = target_named(order.target)
    files = artifact_of(inputs).files
    if isinstance(target, Target) and target.format.name_files:
        files = target.format.name_files(files, order.name, target.label)
    require_whole(files)
    sources, steps = joint_history(inputs.values())
    if isinstance(target, Target):
        portable = target
    else:
        portable = BUILDERS[str(order.builder)].portable(target.precision, target.size)
    on_builtin_text = [BUILTIN_TEXT] if "engine_verdict" in inputs and has_builtin_reference(sources, steps) else []
    searched = [OPTIMISTIC] if is_smallest(order.options.get("quantize", {}).get("fit", "")) else []
    gate = without_rows(evaluation(target.name, portable, inputs, [*order.engine_notes, *on_builtin_text, *searched]))
    order = _as_it_ran(order, steps, gate)
    keep_answers(order.name, order.target, inputs.get(verdict_role("tasks")))
    engine = read_json(inputs["engine"].path(DESCRIPTION)) if "engine" in inputs else None
    texts = {EVALUATION: json_text(to_json(gate)), CARD: model_card(order, list(files), sources, gate, engine)}
    texts |= licence_files(order.licences)
    if isinstance(target, Target) and target.format.side_files:
        texts |= target.format.side_files(list(files), [step.notes for step in steps])
    if order.builder:
        texts |= example_files(BUILDERS[order.builder])
    if "known" in inputs:
        texts[KNOWN_ANSWERS] = inputs["known"].path(KNOWN_ANSWERS).read_text()
    beside = {file: hashlib.sha256(encoded(text)).hexdigest() for file, text in texts.items()}
    statement, folder = provenance(order, files, beside, sources, steps, gate), result_folder(order.name, order.target)
    texts[PROVENANCE] = json_text(to_json(statement))
    warn_of_replacing(folder, statement)
    return structs.replace(fill_folder(folder, files, texts), steps=steps)


def _as_it_ran(order: ReleaseOrder, steps: Sequence[StoredStep], gate: Evaluation) -> ReleaseOrder:
    """Returns the order with the method that has rounded the weights, and with any mix that has been chosen."""
    if "quantize" not in order.options:
        return order
    quantize = order.options["quantize"] | {"method": gate.method}
    if mix := next((step.notes.mix for step in steps if step.notes.mix), None):
        quantize["mix"] = mix
    return structs.replace(order, options=order.options | {"quantize": quantize})

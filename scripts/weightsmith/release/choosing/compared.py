"""Joins all that was measured of one compared file into the shape of eval.json."""

from collections.abc import Mapping

from weightsmith.evaluate.compared.findings import READING_FILE, read_reading
from weightsmith.host.plan.compared import FILE_ROLES, ComparedFile
from weightsmith.host.store.manifest import Manifest
from weightsmith.model.gguf.header import read_header
from weightsmith.records.evaluation import Evaluation, SourceNotes, StagedCheck
from weightsmith.records.loss import SEVERE, SEVERE_WARNING, distance_in_words, grade_loss
from weightsmith.records.notes import Note
from weightsmith.records.verdict import FAILED, KIND_PREFIX, WARNING, Check, Figures, Verdict
from weightsmith.release.results.evaluation import source_notes, speed_of
from weightsmith.targets.gguf.contents import types_and_bits
from weightsmith.targets.gguf.format import GGUF

DECODED = "Its weights were decoded and run in transformers. A runtime that also rounds the activations loses more."


def compared_evaluation(
    file: ComparedFile,
    parts: Mapping[str, Manifest],
    source: Manifest | None,
    tasks: Verdict | None,
    budget_checks: list[Check],
) -> Evaluation:
    """Takes the manifests of the file's parts and of the source's checkpoint, and its scores on any tasks."""
    verdicts = {role: parts[role].verdict() for role in ("measured", "samples", "long_context") if role in parts}
    measured = verdicts.get("measured", Verdict("ran"))
    answered = verdicts.get("samples", measured)
    paths = [parts[role].path(name) for role in FILE_ROLES if role in parts for name in parts[role].files]
    by_kind = {name: value for name, value in measured.quality.items() if name.startswith(KIND_PREFIX)}
    quality: Figures = {name: value for name, value in measured.quality.items() if name not in by_kind}
    quality |= {"size_bytes": sum(path.stat().st_size for path in paths)} | (tasks.quality if tasks else {})
    tensor_types: dict[str, float] = {}
    if file.format is GGUF:
        tensor_types, quality["bits_per_weight"] = types_and_bits(
            [each for path in paths for each in read_header(path)[1]]
        )
    warnings = read_reading(parts["reading"].path(READING_FILE)).findings
    warnings += [check.detail for check in (tasks.checks if tasks else ()) if check.status == WARNING]
    if grade_loss(quality) == SEVERE:
        warnings.append(
            f"{SEVERE_WARNING}: it has {distance_in_words(quality)}. It has very few bits, is damaged, or is another "
            "model of the same shape. For a GGUF, `weightsmith audit` tells which."
        )
    of_source = source_notes([source]) if source else SourceNotes(False, [])
    is_decoded = measured.level == "decoded" or any(note.kind == "lossy" for note in _own_notes(parts, source))
    checks = [StagedCheck("compare", check.name, check.status, check.detail) for check in budget_checks]
    return Evaluation(
        format_version=1,
        passed=all(check.status != FAILED for check in checks),
        level="decoded" if is_decoded else measured.level,
        converter="",
        checks=checks,
        warnings=warnings,
        notes=[DECODED] if is_decoded else [],
        quality=quality,
        layer_errors={},
        answers=answered.answers,
        speed=speed_of(parts.get("timed")),
        source=of_source,
        tensor_types=tensor_types,
        kl_by_kind={name.removeprefix(KIND_PREFIX): value for name, value in by_kind.items()},
        tasks=tasks.tasks if tasks else None,
        kl_runs=measured.kl_runs,
        kl_by_position=verdicts["long_context"].kl_by_position if "long_context" in verdicts else [],
        greedy=answered.greedy,
    )


def _own_notes(parts: Mapping[str, Manifest], source: Manifest | None) -> list[Note]:
    """Returns what was noted on reading the file itself as a Hugging Face model."""
    of_source = {step.key for step in source.steps} if source else set()
    return [note for step in parts["reading"].steps if step.key not in of_source for note in step.notes.source]

"""Joins the verdicts on the checkpoint and on the artifact into eval.json."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from msgspec import convert

from weightsmith.host.store.manifest import Manifest, joint_history
from weightsmith.model.gguf.drafting import MTP, MTP_NOT_RUN
from weightsmith.records.evaluation import OWN_CONVERTER, SKIPPED, Evaluation, SourceNotes, StagedCheck
from weightsmith.records.loss import NOTICEABLE, SEVERE, distance_in_words, grade_loss, severe_loss_warning
from weightsmith.records.scores import EXAMS, verdict_role
from weightsmith.records.speed import Speed
from weightsmith.records.verdict import FAILED, KIND_PREFIX, NO_REFERENCE, WARNING, Check, Figures, Verdict
from weightsmith.release.results.method import KEPT, METHOD_NOTES, RTN, method_of
from weightsmith.targets.format import Target
from weightsmith.targets.gguf.format import GGUF

# In order: the last one that is there speaks for the artifact.
STAGES = {"source_verdict": "normalize", "verdict": "convert", "engine_verdict": "engine"}
NOT_RUN = "The engine was not run, for want of its GPU. Only the graph that it is built from was checked."
GGUF_NOT_RUN = "The engine was not run, for want of its GPU. Its figures are those of its GGUF file."
SUGGESTION = "Calibration would lose less at the same size. Pass --calibrate, or set `options.quantize.method: gptq`."


def evaluation(name: str, portable: Target, inputs: Mapping[str, Manifest], engine_notes: list[str]) -> Evaluation:
    """Joins a target's verdicts and figures into its eval.json.

    `portable` is the target itself, or what an engine is built from. A verdict has no failed check but a budget's.
    """
    verdicts = {stage: inputs[role].verdict() for role, stage in STAGES.items() if role in inputs}
    if "measured" in inputs:
        verdicts["convert"] = _with_figures(verdicts.get("convert"), inputs["measured"].verdict())
    if "samples" in inputs:
        answered = inputs["samples"].verdict()
        verdicts["convert"] = replace(verdicts["convert"], answers=answered.answers, greedy=answered.greedy)
    is_engine = "engine" in inputs
    if is_engine and verdicts:
        verdicts.setdefault("engine", _not_run(portable, verdicts["convert"]))
    last = list(verdicts.values())[-1] if verdicts else Verdict(SKIPPED)
    exams = {exam: inputs[verdict_role(exam)].verdict() for exam in EXAMS if verdict_role(exam) in inputs}
    compared = bool(verdicts) and all(verdict.level != NO_REFERENCE for verdict in verdicts.values())
    steps = joint_history(inputs.values())[1]
    has_run_mtp = last.drafting is not None and last.drafting.kind == MTP
    checks = [
        StagedCheck(stage, check.name, check.status, check.detail)
        for stage, verdict in (verdicts | exams).items()
        for check in verdict.checks
        if not (has_run_mtp and check.name == MTP_NOT_RUN)
    ]
    artifact = artifact_of(inputs)
    paths = {name: artifact.path(name) for name in artifact.files}
    by_kind = {name: value for name, value in last.quality.items() if name.startswith(KIND_PREFIX)}
    quality: Figures = {"size_bytes": sum(path.stat().st_size for path in paths.values())}
    quality |= {name: value for name, value in last.quality.items() if name not in by_kind}
    quality |= {name: value for exam in exams.values() for name, value in exam.quality.items()}
    warnings, tensor_types = [check.detail for check in checks if check.status == WARNING], {}
    warnings += [warning for step in steps for warning in step.notes.warnings]
    if portable.format.contents:
        contents = portable.format.contents(paths, portable.kind)
        quality["bits_per_weight"], tensor_types = contents.bits_per_weight, contents.tensor_types
        warnings += contents.warnings
    method = method_of(portable, steps, tensor_types)
    calibrated = method != RTN
    if "convert" in verdicts and verdicts["convert"].kept_share > 1 / 2:
        method = KEPT
    # An engine that was not run may have no figures, but it is no better than what it was built from.
    if severe := [each.quality for each in verdicts.values() if grade_loss(each.quality) == SEVERE]:
        warnings.append(severe_loss_warning(name, severe[-1], is_calibrated=calibrated))
    own_steps = [step for step in steps if not is_engine or "engine" in step.inputs]
    artifact_notes = [*engine_notes, *(note for step in own_steps for note in step.notes.artifact)]
    artifact_notes += [note for verdict in verdicts.values() for note in verdict.notes]
    if method in METHOD_NOTES and not is_engine:
        artifact_notes.append(METHOD_NOTES[method])
    if portable.traits.calibrated and method == RTN and "mean_kl" in quality and grade_loss(quality) == NOTICEABLE:
        artifact_notes.append(SUGGESTION)
    if is_engine and (inherited := [exam for exam in exams if not _was_sat_by_engine(inputs[verdict_role(exam)])]):
        which = "scores" if len(inherited) == len(exams) else "benchmarks' scores"
        artifact_notes.append(f"Its {which} are those of the artifact that it was built from.")
    if "mean_log_odds_error" in quality:
        artifact_notes.append(f"Its scores have {distance_in_words(quality)}.")
    if "mean_cosine" in quality:
        artifact_notes.append(f"Its vectors have {distance_in_words(quality)}.")
    speed = speed_of(inputs.get("engine_verdict" if is_engine else "timed"))
    if speed and last.drafting:
        speed["draft_acceptance"] = last.drafting.acceptance
    return Evaluation(
        format_version=1,
        passed=False if any(check.status == FAILED for check in checks) else compared or None,
        level=last.level if compared else SKIPPED,
        converter=next((step.notes.converter for step in steps if step.notes.converter), OWN_CONVERTER),
        checks=checks,
        warnings=list(dict.fromkeys(warnings)),
        notes=list(dict.fromkeys(artifact_notes)),
        quality=quality,
        layer_errors=verdicts["convert"].layer_errors if "convert" in verdicts else {},
        answers=last.answers,
        speed=speed,
        source=source_notes(inputs.values()),
        tensor_types=tensor_types,
        calibrated=calibrated,
        method=method,
        kl_by_kind={name.removeprefix(KIND_PREFIX): value for name, value in by_kind.items()},
        tasks=exams["tasks"].tasks if "tasks" in exams else None,
        lm_eval=exams["lm_eval"].lm_eval if "lm_eval" in exams else [],
        prompt_format=next((step.notes.prompt_format for step in steps if step.notes.prompt_format), None),
        kl_runs=last.kl_runs,
        kl_by_position=inputs["long_context"].verdict().kl_by_position if "long_context" in inputs else [],
        greedy=last.greedy,
        ignores_tools=any(verdict.ignores_tools for verdict in verdicts.values()),
        sweep=inputs["search"].sweep if "search" in inputs else [],
        drafting=last.drafting,
    )


def _was_sat_by_engine(graded: Manifest) -> bool:
    return any(step.inputs.keys() >= {"engine", "exam"} for step in graded.steps)


def _not_run(portable: Target, converted: Verdict) -> Verdict:
    """A llama.cpp engine holds the very file that was measured, so it has that file's figures."""
    if portable.format is not GGUF:
        return Verdict("built", [Check("not run", WARNING, NOT_RUN)])
    return replace(converted, level="built", checks=[Check("not run", WARNING, GGUF_NOT_RUN)], notes=[])


def _with_figures(verdict: Verdict | None, measured: Verdict) -> Verdict:
    if verdict is None:
        return measured
    # In a hand-off of 0.2.0 they are one and the same.
    checks = list(dict.fromkeys(verdict.checks + measured.checks))
    return replace(
        verdict,
        checks=checks,
        quality=measured.quality,
        answers=measured.answers,
        kl_runs=measured.kl_runs,
        greedy=measured.greedy,
    )


def artifact_of(inputs: Mapping[str, Manifest]) -> Manifest:
    """Returns the input whose files the result holds: the engine, if there is one."""
    return inputs.get("engine") or inputs["artifact"]


def source_notes(manifests: Iterable[Manifest]) -> SourceNotes:
    """Returns what was repaired or inferred on reading the source behind these manifests."""
    sources, steps = joint_history(manifests)
    notes = [note for origin in sources.values() for note in origin.notes]
    notes += [note for step in steps for note in step.notes.source]
    return SourceNotes(lossy=any(note.kind == "lossy" for note in notes), notes=notes)


def speed_of(measured: Manifest | None) -> Speed | None:
    """Returns the speed that a step has noted."""
    steps = reversed(measured.steps) if measured else ()
    return next((convert(step.notes.speed, Speed) for step in steps if step.notes.speed), None)

"""Plans one model: its inputs, the route of each target, its engines, and which targets can't be built."""

from contextlib import suppress
from dataclasses import replace

from weightsmith.base.errors import UserError
from weightsmith.engines.builders import LLAMACPP, EngineTarget
from weightsmith.evaluate.checks.budgets import TASK_BUDGETS
from weightsmith.evaluate.exams.harness.files import FILES_ROLE, find_tasks
from weightsmith.host.config.checking import ModelConfig
from weightsmith.host.config.options import TEXT_OPTIONS
from weightsmith.host.config.targets import AnyTarget
from weightsmith.host.plan.cross import CROSS_PROGRAMS, run_on
from weightsmith.host.plan.engine_plan import (
    LIKELIEST_REFERENCE,
    locate,
    plan_engine,
)
from weightsmith.host.plan.gate_gpu import plan_gate_on_gpu
from weightsmith.host.plan.handoff import Handoff
from weightsmith.host.plan.inputs import checked_tasks, local_input, text_input
from weightsmith.host.plan.planned_model import HANDED, PlannedModel
from weightsmith.host.plan.site import CLUSTER, Site
from weightsmith.host.plan.survey import Survey, survey_source
from weightsmith.model.gguf.drafting import MTP, declares_mtp
from weightsmith.model.notes import Notes
from weightsmith.model.spec import Spec
from weightsmith.targets.format import Target
from weightsmith.targets.gguf.kinds import AUTO
from weightsmith.targets.gguf.options import described
from weightsmith.targets.refusals import refuse_losing_vision, refuse_too_large
from weightsmith.targets.routes import refuse_impossible, refuse_known_fault


def plan_model(name: str, config: ModelConfig, site: Site, handoff: Handoff | None) -> PlannedModel:
    """Surveys a model's source and plans its targets. A fault becomes a refusal of the targets that it affects."""
    targets, options = {target.name: target for target in config.targets}, config.options
    try:
        survey = Survey({}, {}, handoff.spec(), handoff.record.licences) if handoff else _survey(config, site)
    except (UserError, OSError) as error:
        return PlannedModel(name, targets, options, Survey({}), dict.fromkeys(targets, str(error)))
    licence = next((each.own_name or each.name for each in survey.licences.values() if each.name), None)
    gguf = described(options.formats["gguf"], survey.repositories, licence)
    gguf = replace(gguf, mtp=True) if gguf.mtp is None and _wants_mtp(config, survey, site, handoff) else gguf
    options = replace(options, formats={**options.formats, "gguf": gguf})
    fitted = EngineTarget(AUTO, LLAMACPP)
    if fitted.name in targets and options.quantize.fit is None:
        device = locate(fitted, options.engine, site, handed=bool(handoff))[0]
        options = replace(options, quantize=replace(options.quantize, fit=device.written if device else None))
    model = PlannedModel(name, targets, options, survey, handoff=handoff)
    for target in targets.values():
        try:
            _plan_target(model, target, site)
        except (UserError, OSError) as error:
            model.refuse(target.name, str(error))
    # Afterwards, since the image depends on all the engines.
    for key, target in targets.items():
        if key not in model.refusals and not handoff:
            try:
                plan_gate_on_gpu(model, target if isinstance(target, Target) else model.engines[key].portable, site)
            except UserError as error:
                model.refuse(key, str(error))
    if (unused := [key for key in ("draft", "kv_cache", "leave") if getattr(options.engine, key)]) and not (
        model.targets_for_a_device or model.refusals
    ):
        model.notes.append(f"options.engine.{unused[0]} plays no part, since no target is an engine or fits a device.")
    return model


def _wants_mtp(config: ModelConfig, survey: Survey, site: Site, handoff: Handoff | None) -> bool:
    """By default only where a llama.cpp engine will draft with those layers, and the gate will run them."""
    options = config.options
    if handoff or options.engine.draft is not None:
        return not handoff and options.engine.draft == MTP
    if not (options.eval.enabled and survey.spec and declares_mtp(survey.spec.config)):
        return False
    for target in config.targets:
        # Its own plan will say what is wrong.
        with suppress(UserError, OSError):
            if (
                isinstance(target, EngineTarget)
                and plan_engine(target, survey, options, site, None).builder is LLAMACPP
            ):
                return True
    return False


def _survey(config: ModelConfig, site: Site) -> Survey:
    # First, since the source may have to be looked up on the Hub.
    unused_keys = checked_tasks(config.options.eval.tasks) if config.options.eval.tasks is not None else []
    survey = survey_source(config.source, config.options.normalize, online=site.online)
    texts = {
        role: text_input(path, f"options.{block}.{key}")
        for role, (block, key) in TEXT_OPTIONS.items()
        if (path := config.options.address(role)) is not None
    }
    if config.options.eval.lm_eval and (files := find_tasks(config.options.eval.lm_eval).files):
        texts[FILES_ROLE] = local_input(files, Notes(), hides_names=True)
    return replace(survey, inputs=survey.inputs | texts, unused_task_keys=unused_keys)


def _plan_target(model: PlannedModel, target: AnyTarget, site: Site) -> None:
    survey, handoff = model.survey, model.handoff
    if isinstance(target, EngineTarget):
        engine = plan_engine(target, survey, model.options, site, handoff.builder(target) if handoff else None)
        if handoff:
            if LIKELIEST_REFERENCE in handoff.record.parts:
                engine = replace(engine, reference=LIKELIEST_REFERENCE)
            programs = handoff.record.parts.get(CROSS_PROGRAMS) if engine.builder is LLAMACPP else None
            is_wanted = model.options.engine.cross_compile is not False
            engine = replace(engine, is_cross_compiled=bool(programs and is_wanted and run_on(programs, engine.device)))
        model.engines[target.name] = engine
        if handoff:
            parts = model.engine_parts(target.name).values()
            model.handed.update({HANDED + part: handoff.order(part) for part in parts})
        else:
            _refuse_artifact(model, engine.portable, site)
    else:
        _refuse_artifact(model, target, site)
    if survey.embeds and (needs_logits := [*model.exams, *model.budgets]):
        raise UserError(f"An embedding model or reranker has no logits, so remove options.eval.{needs_logits[0]}.")
    if model.evaluated and "tasks" not in model.exams and (needs_tasks := sorted(model.budgets.keys() & TASK_BUDGETS)):
        raise UserError(f"options.eval.{needs_tasks[0]} needs tasks. Give them with --tasks or options.eval.tasks.")
    if model.evaluated and (length := model.options.eval.long_context):
        _refuse_long_context(model, target, length)


def _refuse_long_context(model: PlannedModel, target: AnyTarget, length: int) -> None:
    spec, option = model.survey.spec, "options.eval.long_context"
    if model.survey.embeds:
        raise UserError(f"An embedding model or reranker has no logits, so remove {option}.")
    if isinstance(target, EngineTarget):
        model.notes.append(f"{option} is not measured for an engine. Ask for what it is built from too.")
    elif spec:
        longest = target.format.longest_context(spec) if isinstance(spec, Spec) else spec.context
        if longest and length > longest:
            raise UserError(f"{option} is {length:,}, and {target.name} takes at most {longest:,} tokens. Lower it.")


def _refuse_artifact(model: PlannedModel, target: Target, site: Site) -> None:
    survey, format_ = model.survey, target.format
    options, quantize = model.options.of(format_), model.options.quantize_for(target)
    # The config's check knows this only of a target that is named there, and not of what an engine is built from.
    if format_.option_fault and (fault := format_.option_fault(target.kind, options, quantize)):
        raise UserError(fault)
    if model.is_searched(target) and not (model.evaluated and model.budgets):
        raise UserError(
            "`--fit smallest` needs the gate, and a budget to meet. Give --max-kl, or --tasks with --max-task-drop or "
            "--min-task-score. In a config, those are options.eval.max_kl and so on."
        )
    if not survey.spec:
        return
    if survey.embeds and model.is_calibrated(target):
        raise UserError("An embedding model or reranker is not calibrated. Leave out --calibrate or options.quantize.")
    needs_vision = survey.has_vision and not model.options.normalize.text_only
    refuse_impossible(target, survey.spec, options, needs_vision=needs_vision)
    if needs_vision and survey.spec.has_vision and format_.upstream and not survey.has_processor:
        refuse_losing_vision(lacks_processor=True)
    if target.upstream and model.route(target) == "upstream":
        # Without the gate the user may still try, as for a GPU.
        if model.evaluated:
            refuse_known_fault(target.upstream, survey.spec)
        # A cluster's node may be larger, and the step looks there.
        if site.profile != CLUSTER:
            refuse_too_large(target.upstream.title, target.upstream.bytes_held * model.least_parameters)

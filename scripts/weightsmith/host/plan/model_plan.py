"""Plans one model: its inputs, the route of each target, its engines, and which targets can't be built."""

from dataclasses import dataclass, field, replace

from weightsmith.engines.builders import LLAMACPP, EngineTarget
from weightsmith.errors import UserError
from weightsmith.evaluate.checks.budgets import BUDGETS
from weightsmith.evaluate.exams.harness.files import FILES_ROLE, find_tasks
from weightsmith.host.config.checking import ModelConfig
from weightsmith.host.config.options import BLOCKS, TEXT_OPTIONS, ModelOptions
from weightsmith.host.config.targets import AnyTarget
from weightsmith.host.locations import work
from weightsmith.host.plan.engine_plan import (
    BUILTIN_REFERENCE,
    LIKELIEST_REFERENCE,
    REFERENCE,
    Place,
    PlannedEngine,
    locate,
    plan_engine,
)
from weightsmith.host.plan.handoff import Handoff
from weightsmith.host.plan.inputs import benchmark_input, checked_tasks, text_input
from weightsmith.host.plan.site import CLUSTER, Site
from weightsmith.host.plan.survey import Survey, survey_source
from weightsmith.jsonfiles import Json
from weightsmith.model.foreign import Foreign
from weightsmith.model.grid import Scheme
from weightsmith.model.spec import Spec
from weightsmith.quantize.fit import USUAL_CONTEXT, fit_params
from weightsmith.records.options import Route, stated
from weightsmith.records.orders import FetchOrder, HandedOrder
from weightsmith.records.scores import EXAMS, verdict_role
from weightsmith.sources.options import READING_OPTIONS, USUAL_VARIANT
from weightsmith.targets.format import Target
from weightsmith.targets.gguf.format import GGUF
from weightsmith.targets.gguf.kinds import AUTO
from weightsmith.targets.gguf.options import described
from weightsmith.targets.hf import HF
from weightsmith.targets.refusals import refuse_losing_vision, refuse_too_large
from weightsmith.targets.routes import choose_route, conversion_params, refuse_impossible, refuse_known_fault

HANDED = "handed/"


def artifact_role(target: Target) -> str:
    """The name of the manifest that holds a target's files."""
    return "checkpoint" if target.format is HF else f"{target.name}/artifact"


@dataclass(frozen=True)
class PlannedModel:
    name: str
    targets: dict[str, AnyTarget]
    """By name, as are the refusals and the engines."""
    options: ModelOptions
    survey: Survey
    refusals: dict[str, str] = field(default_factory=dict)
    """Why a target can't be built. It becomes a failing job, so that the others go on."""
    engines: dict[str, PlannedEngine] = field(default_factory=dict)
    handoff: Handoff | None = None
    handed: dict[str, HandedOrder] = field(default_factory=dict)
    """The parts of the hand-off that are needed, by their manifests' names."""

    @property
    def evaluated(self) -> bool:
        return self.options.eval.enabled

    @property
    def reading_params(self) -> Json:
        return stated(self.options.normalize, *READING_OPTIONS)

    @property
    def budgets(self) -> dict[str, float]:
        return stated(self.options.eval, *BUDGETS)

    @property
    def exams(self) -> list[str]:
        """Those that its artifacts are scored on."""
        if not self.evaluated:
            return []
        if self.handoff:
            handed = {part.rpartition("/")[2] for part in self.handoff.record.parts}
            return [exam for exam in EXAMS if verdict_role(exam) in handed]
        return [exam for exam in EXAMS if getattr(self.options.eval, exam)]

    def engine_parts(self, target: str) -> dict[str, str]:
        engine = self.engines[target]
        if engine.reference == REFERENCE:
            engine = replace(engine, reference=self.reference_of_engines)
        return engine.parts(self.evaluated, self.exams)

    @property
    def reference_of_engines(self) -> str:
        """A reference holds its text as token ids, so a hand-off carries one of the built-in text."""
        return BUILTIN_REFERENCE if self.deferred and "text" in self.survey.inputs else REFERENCE

    @property
    def fit_params(self) -> Json:
        assert self.options.quantize.fit is not None
        engine = self.options.engine
        # An engine's default context grows to hold a longer prompt.
        context = engine.context or max(USUAL_CONTEXT, (engine.prompt or 0) + 1)
        return fit_params(self.options.quantize.fit, context, engine.batch, engine.memory_gb)

    def refuse(self, target: str, reason: str) -> None:
        self.refusals[target] = reason
        self.engines.pop(target, None)

    def route(self, target: Target) -> Route:
        return choose_route(target, self.survey.spec, self.options.of(target.format))

    def conversion_params(self, target: Target) -> Json:
        options, text_only = self.options.of(target.format), self.options.normalize.text_only
        return conversion_params(target, self.route(target), options, text_only=text_only)

    def is_calibrated(self, target: Target) -> bool:
        return target.kind == AUTO or (self.options.quantize.calibrates and target.traits.calibrated)

    def scheme(self, target: Target) -> Scheme | None:
        """None unless the quantiser rounds this target."""
        format_ = target.format
        if not self.is_calibrated(target) or format_.scheme is None:
            return None
        # Only its converter knows a foreign model's layout in a GGUF, so all its types take an importance matrix.
        if format_ is GGUF and not self.is_known_as_family and self.route(target) == "upstream":
            return None
        return format_.scheme(target.kind, format_.with_defaults(target.kind, self.options.of(format_), "native"))

    @property
    def goes_upstream(self) -> bool:
        artifacts = [target for target in self.targets.values() if isinstance(target, Target)]
        artifacts += [engine.portable for engine in self.engines.values()]
        return any(self.route(target) == "upstream" for target in artifacts)

    @property
    def is_known_as_family(self) -> bool:
        """Before it is read. Only a Hugging Face source can hold any other architecture."""
        is_unknown = self.survey.spec is None and all(layout.kind != "hf" for layout in self.survey.layouts.values())
        return isinstance(self.survey.spec, Spec) or is_unknown

    @property
    def source_kind(self) -> str:
        return self.survey.layouts["source"].kind

    @property
    def size(self) -> int:
        """In bytes, of the source or of its weights in 16 bits."""
        return max(self.survey.size, 2 * self.survey.spec.parameters if isinstance(self.survey.spec, Spec) else 0)

    @property
    def least_parameters(self) -> int:
        """Where no config tells, the source is taken for float32."""
        if isinstance(self.survey.spec, Spec):
            return self.survey.spec.parameters
        source = self.survey.inputs.get("source")
        return source.size // 4 if source else 0

    @property
    def download_bytes(self) -> int:
        source = self.survey.inputs.get("source")
        return source.size if source and isinstance(source.order, FetchOrder) else 0

    @property
    def deferred(self) -> dict[str, PlannedEngine]:
        return {target: engine for target, engine in self.engines.items() if engine.place is Place.DEFERRED}

    @property
    def handoff_parts(self) -> list[str]:
        return sorted({part for target in self.deferred for part in self.engine_parts(target).values()})

    def portable_parts(self, target: str, *roles: str) -> list[str]:
        """Those that an engine has of these roles, as made here or as handed over."""
        parts, prefix = self.engine_parts(target), HANDED if self.handoff else ""
        return [work(prefix + parts[role], self.name) for role in roles if role in parts]

    def release_inputs(self, name: str) -> list[str]:
        """A target's artifact, and the verdicts that must have passed."""
        target = self.targets[name]
        if isinstance(target, EngineTarget):
            own = ["engine", "engine_verdict"] if self.evaluated and self.engines[name].is_run else ["engine"]
            portable = self.portable_parts(name, "source_verdict", "verdict", *map(verdict_role, self.exams))
            return [*(work(f"{name}/{role}", self.name) for role in own), *portable]
        roles = [artifact_role(target)]
        if self.evaluated:
            roles += ["source_verdict"] if target.format is HF else ["source_verdict", f"{name}/verdict"]
        roles += [f"{name}/{verdict_role(exam)}" for exam in self.exams]
        return [work(role, self.name) for role in roles]

    def recorded_options(self, *names: str) -> dict[str, Json]:
        """All that bear on these targets, with their defaults and their route, less any that names a file or image."""
        normalize = self.options.normalize
        if any(layout.kind == "meta" for layout in self.survey.layouts.values()):
            normalize = replace(normalize, variant=normalize.variant or USUAL_VARIANT)
        blocks = {"normalize": stated(normalize), "eval": stated(self.options.eval)}
        # Without any device, so that a record can be rebuilt on any machine. Its steps name their images.
        del blocks["eval"]["device"]
        for name in names:
            for block, options in self._own_options(name).items():
                blocks[block] = blocks.get(block, {}) | options
        return dict(sorted(blocks.items()))

    def _own_options(self, name: str) -> dict[str, Json]:
        """Those that bear on one target, beside what all have in common."""
        target, blocks = self.targets[name], {}
        if isinstance(target, EngineTarget):
            blocks["engine"], target = stated(self.options.engine), self.engines[name].portable
        if target.traits.calibrated:
            keys = ["method", "tokens"] if self.is_calibrated(target) else ["method"]
            blocks["quantize"] = stated(self.options.quantize, *keys)
        if target.kind == AUTO:
            blocks["quantize"] |= stated(self.options.quantize, "fit")
            if context := self.fit_params["context"]:
                blocks.setdefault("engine", {"context": context} | stated(self.options.engine, "batch", "memory_gb"))
        if (format_ := target.format).name in BLOCKS:
            options = format_.with_defaults(target.kind, self.options.of(format_), self.route(target))
            blocks[format_.name] = stated(options)
        return blocks


def plan_model(name: str, config: ModelConfig, site: Site, handoff: Handoff | None) -> PlannedModel:
    targets, options = {target.name: target for target in config.targets}, config.options
    try:
        survey = Survey({}, {}, handoff.spec(), handoff.record.licences) if handoff else _survey(config)
    except (UserError, OSError) as error:
        return PlannedModel(name, targets, options, Survey({}), dict.fromkeys(targets, str(error)))
    licence = next((each.own_name or each.name for each in survey.licences.values() if each.name), None)
    gguf = described(options.formats["gguf"], survey.repositories, licence)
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
    return model


def _survey(config: ModelConfig) -> Survey:
    # First, since the source may have to be looked up on the Hub.
    unused_keys = checked_tasks(config.options.eval.tasks) if config.options.eval.tasks is not None else []
    survey = survey_source(config.source, config.options.normalize)
    texts = {
        role: text_input(path, f"options.{block}.{key}")
        for role, (block, key) in TEXT_OPTIONS.items()
        if (path := config.options.address(role)) is not None
    }
    if config.options.eval.lm_eval and (files := find_tasks(config.options.eval.lm_eval).files):
        texts[FILES_ROLE] = benchmark_input(files)
    return replace(survey, inputs=survey.inputs | texts, unused_task_keys=unused_keys)


def _plan_target(model: PlannedModel, target: AnyTarget, site: Site) -> None:
    survey, handoff = model.survey, model.handoff
    if isinstance(target, EngineTarget):
        engine = plan_engine(target, survey, model.options, site, handoff.builder(target) if handoff else None)
        if handoff:
            if LIKELIEST_REFERENCE in handoff.record.parts:
                engine = replace(engine, reference=LIKELIEST_REFERENCE)
            parts = engine.parts(model.evaluated, model.exams).values()
            model.handed.update({HANDED + part: handoff.order(part) for part in parts})
        model.engines[target.name] = engine
        if not handoff:
            _refuse_artifact(model, engine.portable, site)
    else:
        _refuse_artifact(model, target, site)
    if survey.embeds and (needs_logits := [*model.exams, *model.budgets]):
        raise UserError(f"An embedding model or reranker has no logits, so remove options.eval.{needs_logits[0]}.")
    if model.evaluated and "max_task_drop" in model.budgets and "tasks" not in model.exams:
        raise UserError("options.eval.max_task_drop needs tasks. Give them with --tasks or options.eval.tasks.")


def _refuse_artifact(model: PlannedModel, target: Target, site: Site) -> None:
    survey, format_ = model.survey, target.format
    options = model.options.of(format_)
    # The config's check knows this only of a target that is named there, and not of what an engine is built from.
    if format_.option_fault and (fault := format_.option_fault(target.kind, options, model.options.quantize)):
        raise UserError(fault)
    if not survey.spec:
        return
    _refuse_uncalibratable(model, target)
    needs_vision = survey.has_vision and not model.options.normalize.text_only
    refuse_impossible(target, survey.spec, options, needs_vision=needs_vision)
    if needs_vision and isinstance(survey.spec, Foreign) and format_.upstream and not survey.has_processor:
        refuse_losing_vision(lacks_processor=True)
    if target.upstream and model.route(target) == "upstream":
        # Without the gate the user may still try, as for a GPU.
        if model.evaluated:
            refuse_known_fault(target.upstream, survey.spec)
        # A cluster's node may be larger, and the step looks there.
        if site.profile != CLUSTER:
            refuse_too_large(target.upstream.title, target.upstream.bytes_held * model.least_parameters)


def _refuse_uncalibratable(model: PlannedModel, target: Target) -> None:
    format_ = target.format
    if not model.is_calibrated(target):
        return
    if target.kind == AUTO and isinstance(model.survey.spec, Foreign):
        raise UserError(
            f"gguf-auto can't measure a `{model.survey.spec.model_type}` model. Ask for a fixed type such as "
            "gguf-q4_k_m, with --calibrate."
        )
    if model.survey.embeds:
        raise UserError("An embedding model or reranker is not calibrated. Leave out --calibrate or options.quantize.")
    if isinstance(model.survey.spec, Foreign) and model.route(target) == "upstream" and format_ is not GGUF:
        raise UserError(
            f"A `{model.survey.spec.model_type}` model is calibrated only as gguf-* or vllm-int4. "
            "Ask for one of those, or leave out --calibrate or options.quantize."
        )
    if model.route(target) == "upstream" and model.scheme(target):
        raise UserError(f"Only the native converter packs calibrated weights. Remove options.{format_.name}.converter.")

"""One model's plan, and what the rules and orders ask of it."""

from dataclasses import dataclass, field, replace

from weightsmith.base.jsonfiles import Json
from weightsmith.engines.builders import LLAMACPP, EngineTarget
from weightsmith.evaluate.checks.budgets import BUDGETS
from weightsmith.evaluate.runtimes.table import RUNTIMES
from weightsmith.host.config.fit import SMALLEST, TRIALS, fit_params, is_smallest, listed_fits
from weightsmith.host.config.options import BLOCKS, ModelOptions
from weightsmith.host.config.targets import AnyTarget
from weightsmith.host.locations import work
from weightsmith.host.plan.engine_plan import (
    BUILTIN_REFERENCE,
    REFERENCE,
    Place,
    PlannedEngine,
)
from weightsmith.host.plan.handoff import Handoff
from weightsmith.host.plan.survey import Survey
from weightsmith.model.gguf.cache import FLOAT_CACHE
from weightsmith.model.gguf.drafting import DRAFT_ROLE, KEYWORDS, MODEL, MTP_IF_THERE, NO_DRAFT
from weightsmith.model.grid import Scheme
from weightsmith.records.images import ImageName
from weightsmith.records.options import Route, stated
from weightsmith.records.orders import FetchOrder, HandedOrder
from weightsmith.records.scores import EXAMS, verdict_role
from weightsmith.sources.options import READING_OPTIONS, USUAL_VARIANT
from weightsmith.targets.format import Target
from weightsmith.targets.gguf.kinds import AUTO
from weightsmith.targets.hf.format import HF
from weightsmith.targets.routes import choose_route, conversion_params

HANDED = "handed/"
SIZING_OPTIONS = ("batch", "memory_gb", "leave", "kv_cache", "draft")


def artifact_manifest(target: Target) -> str:
    """Returns the name of the manifest by which a target is judged and run. For `hf` its weights may be unwritten."""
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
    on_gpu: dict[str, ImageName] = field(default_factory=dict)
    """The GGUF files that the gate runs on the GPU, by their targets, with the image that has CUDA."""
    notes: list[str] = field(default_factory=list)
    """What its user is told before the run."""

    @property
    def evaluated(self) -> bool:
        """Whether the gate is on."""
        return self.options.eval.enabled

    @property
    def reading_params(self) -> Json:
        """The options that bear on how the source is read, as a step's parameters."""
        return stated(self.options.normalize, *READING_OPTIONS)

    @property
    def budgets(self) -> dict[str, float]:
        """The limits that the user has set, by their options' names."""
        return stated(self.options.eval, *BUDGETS)

    @property
    def exams(self) -> list[str]:
        """The kinds of tasks and benchmarks that its artifacts are scored on."""
        if not self.evaluated:
            return []
        if self.handoff:
            handed = {part.rpartition("/")[2] for part in self.handoff.record.parts}
            return [exam for exam in EXAMS if verdict_role(exam) in handed]
        return [exam for exam in EXAMS if getattr(self.options.eval, exam)]

    def engine_parts(self, target: str) -> dict[str, str]:
        """Returns the names of the manifests that an engine needs from the portable stage, by their roles."""
        engine = self.engines[target]
        if engine.reference == REFERENCE:
            engine = replace(engine, reference=self.reference_of_engines)
        parts = engine.parts(self.evaluated, self.exams)
        if self.handoff and parts.get("known") not in self.handoff.record.parts:
            # Up to 0.2.0 a hand-off had no known answers.
            parts.pop("known", None)
        return parts | ({DRAFT_ROLE: DRAFT_ROLE} if self.draft == MODEL else {})

    @property
    def draft(self) -> str:
        """The kind of draft for its llama.cpp engines."""
        asked = self.options.engine.draft
        if asked is None and self.handoff and DRAFT_ROLE in self.handoff.record.parts:
            return MODEL
        if asked is None:
            return MTP_IF_THERE if self.evaluated and self.options.formats["gguf"].mtp else NO_DRAFT
        return asked if asked in KEYWORDS else MODEL

    @property
    def targets_for_a_device(self) -> list[str]:
        """Its engines, and the files that are fitted to a device. options.engine bears on these."""
        artifacts = (each for each in self.targets.values() if isinstance(each, Target) and each.kind == AUTO)
        fitted = [
            each.name for each in artifacts if each.name not in self.refusals and self.fit_params(each)["context"]
        ]
        return [*self.engines, *fitted]

    def answers_own_tasks(self, target: str) -> bool:
        """Tells whether an engine answers the user's tasks itself. A hand-off carries only their scores."""
        engine = self.engines[target]
        return engine.builder.answers_tasks and engine.is_run and "tasks" in self.exams and not self.handoff

    def is_rehearsed(self, target: str) -> bool:
        """Tells whether this machine's CPU stands in for a board, to try what the gate of a GGUF has not."""
        engine = self.engines[target]
        has_more = self.draft != NO_DRAFT or self.options.engine.kv_cache not in (None, FLOAT_CACHE)
        return engine.builder is LLAMACPP and not engine.is_run and has_more

    @property
    def reference_of_engines(self) -> str:
        """The reference for its engines. One holds its text as token ids, so a hand-off has the built-in text's."""
        return BUILTIN_REFERENCE if self.handed_over and "text" in self.survey.inputs else REFERENCE

    @property
    def artifacts(self) -> list[Target]:
        """The artifacts that it is asked for, and those that its engines are built from."""
        artifacts = [target for target in self.targets.values() if isinstance(target, Target)]
        return artifacts + [engine.portable for engine in self.engines.values()]

    def fit_of(self, target: Target) -> str:
        """Returns the size or the device that a gguf-auto must fit."""
        if target.size in TRIALS:
            return SMALLEST
        (fit,) = listed_fits(self.options.quantize_for(target).fit)
        return fit

    def is_searched(self, target: Target) -> bool:
        """Tells whether a target's size is yet to be found by trials. A record's mix or a hand-off has it already."""
        is_open = self.options.quantize.mix is None and not self.handoff
        return target.kind == AUTO and is_open and is_smallest(self.fit_of(target))

    def fit_params(self, target: Target) -> Json:
        """Returns the parameters of the search for a mix: the room, and the context that must fit in it too."""
        return fit_params(self.fit_of(target), self.options.engine, self.draft)

    def refuse(self, target: str, reason: str) -> None:
        """Makes a target a failing job with this message, and drops its engine."""
        self.refusals[target] = reason
        self.engines.pop(target, None)

    def route(self, target: Target) -> Route:
        """Returns whose converter writes a target: ours, or its runtime's."""
        return choose_route(target, self.survey.spec, self.options.of(target.format))

    def conversion_params(self, target: Target) -> Json:
        """Returns the parameters of a target's converter, on its route."""
        options, text_only = self.options.of(target.format), self.options.normalize.text_only
        return conversion_params(target, self.route(target), options, text_only=text_only)

    def is_calibrated(self, target: Target) -> bool:
        """Tells whether a calibration text shapes a target's weights."""
        return target.kind == AUTO or (self.options.quantize.calibrates and target.traits.calibrated)

    def has_codes(self, target: Target) -> bool:
        """Tells whether the quantiser rounds a target, onto a scheme's grid or by its format's own plan."""
        format_ = target.format
        if format_.has_plan:
            return self.is_calibrated(target) and format_.has_plan(target.kind, self.options.of(format_))
        return self.scheme(target) is not None

    def scheme(self, target: Target) -> Scheme | None:
        """Returns the one grid onto which the quantiser rounds a target, or None if there is no such grid."""
        format_ = target.format
        if not self.is_calibrated(target) or format_.scheme is None:
            return None
        options = format_.with_defaults(target.kind, self.options.of(format_), self.route(target))
        return format_.scheme(target.kind, options)

    @property
    def goes_upstream(self) -> bool:
        """Whether an upstream converter writes any of its artifacts."""
        return any(self.route(target) == "upstream" for target in self.artifacts)

    @property
    def source_kind(self) -> str:
        """The format of its source, such as `hf` or `gguf`."""
        return self.survey.layouts["source"].kind

    @property
    def size(self) -> int:
        """The bytes of the source or of its weights in 16 bits, whichever is more."""
        return max(self.survey.size, 2 * self.survey.spec.parameters if self.survey.spec else 0)

    @property
    def least_parameters(self) -> int:
        """The number of its weights. Where no config tells, the source is taken for float32."""
        if self.survey.spec and self.survey.spec.parameters:
            return self.survey.spec.parameters
        source = self.survey.inputs.get("source")
        return source.size // 4 if source else 0

    @property
    def download_bytes(self) -> int:
        """The bytes of its source, if that is to be downloaded."""
        source = self.survey.inputs.get("source")
        return source.size if source and isinstance(source.order, FetchOrder) else 0

    @property
    def handed_over(self) -> dict[str, PlannedEngine]:
        """The engines that a Jetson can finish from the hand-off, by their targets."""
        return {target: engine for target, engine in self.engines.items() if engine.place is Place.DEFERRED}

    @property
    def deferred(self) -> dict[str, PlannedEngine]:
        """Those of them that have no result until then."""
        return {target: engine for target, engine in self.handed_over.items() if not engine.is_cross_compiled}

    @property
    def handoff_parts(self) -> list[str]:
        """The names of the manifests that go into its hand-off."""
        return sorted({part for target in self.handed_over for part in self.engine_parts(target).values()})

    def portable_parts(self, target: str, *roles: str) -> dict[str, str]:
        """Returns the manifests that an engine has in these roles, as made here or as handed over."""
        parts, prefix = self.engine_parts(target), HANDED if self.handoff else ""
        return {role: work(prefix + parts[role], self.name) for role in roles if role in parts}

    def release_inputs(self, name: str) -> dict[str, str]:
        """Returns the manifests of a target's artifact and of the verdicts that must have passed, by their roles."""
        target, exams = self.targets[name], [verdict_role(exam) for exam in self.exams]
        if isinstance(target, EngineTarget):
            is_judged = self.evaluated and (self.engines[name].is_run or self.is_rehearsed(name))
            own = ["engine", "engine_verdict"] if is_judged else ["engine"]
            portable = self.portable_parts(name, "source_verdict", "verdict", "measured", "known", *exams)
            own_parts = {role: work(f"{name}/{role}", self.name) for role in own}
            if self.answers_own_tasks(name):
                portable[verdict_role("tasks")] = work(f"{name}/{verdict_role('tasks')}", self.name)
            return own_parts | portable | self._search_part(self.engines[name].portable)
        parts = {"artifact": f"{target.name}/artifact"}
        if self.evaluated:
            parts["source_verdict"] = "source_verdict"
            if target.format is not HF:
                parts |= {role: f"{name}/{role}" for role in ("verdict", "measured")}
                if RUNTIMES[target.format.runtime].is_timed and not self.survey.embeds:
                    parts |= {role: f"{name}/{role}" for role in ("timed", "samples")}
                if self.options.eval.long_context:
                    parts["long_context"] = f"{name}/long_context"
        parts |= {role: f"{name}/{role}" for role in exams}
        return {role: work(part, self.name) for role, part in parts.items()} | self._search_part(target)

    def _search_part(self, target: Target) -> dict[str, str]:
        return {"search": work(f"{target.name}/mix", self.name)} if self.is_searched(target) else {}

    def recorded_options(self, *names: str) -> dict[str, Json]:
        """Returns the options that bear on these targets, with defaults, less any that names a file or image."""
        normalize = self.options.normalize
        if any(layout.kind == "meta" for layout in self.survey.layouts.values()):
            normalize = replace(normalize, variant=normalize.variant or USUAL_VARIANT)
        blocks = {"normalize": stated(normalize), "eval": stated(self.options.eval)}
        # Without any device, so that a record can be rebuilt on any machine. Its steps name their images.
        del blocks["eval"]["device"]
        # Last come those whose names have no size, since only the options can tell theirs.
        for name in sorted(names, key=lambda name: not self.targets[name].size):
            for block, options in self._own_options(name).items():
                blocks[block] = blocks.get(block, {}) | options
        return dict(sorted(blocks.items()))

    @property
    def stated_engine_options(self) -> Json:
        """options.engine as a record has it: with a kind of draft, but with no draft model's address."""
        engine = self.options.engine
        return stated(engine) | ({"draft": engine.draft} if engine.draft in KEYWORDS else {})

    def _own_options(self, name: str) -> dict[str, Json]:
        """Those that bear on one target, beside what all have in common."""
        target, blocks = self.targets[name], {}
        if isinstance(target, EngineTarget):
            engine = self.engines[name]
            blocks["engine"], target = self.stated_engine_options, engine.portable
            if engine.is_cross_compiled and engine.device and not engine.is_run:
                # Also where it was only assumed, so that a PC can build it again.
                blocks["engine"]["device"] = engine.device.written
        if target.traits.calibrated:
            keys = ["method", "tokens"] if self.is_calibrated(target) else ["method"]
            blocks["quantize"] = stated(self.options.quantize, *keys)
        if target.kind == AUTO:
            blocks["quantize"]["fit"] = self.fit_of(target)
            if context := self.fit_params(target)["context"]:
                sizing = {key: value for key, value in self.stated_engine_options.items() if key in SIZING_OPTIONS}
                blocks.setdefault("engine", {"context": context} | sizing)
        if (format_ := target.format).name in BLOCKS:
            options = format_.with_defaults(target.kind, self.options.of(format_), self.route(target))
            blocks[format_.name] = stated(options)
        return blocks

"""Plans one model: its inputs, its engines, and which of its targets can't be built."""

import sys
from dataclasses import dataclass, field, replace

from weightsmith.build.engine_plan import Place, PlannedEngine, plan_engine
from weightsmith.build.handoff import Handoff
from weightsmith.build.inputs import Input, text_input
from weightsmith.build.locations import work
from weightsmith.build.locks import lock_path, this_platform
from weightsmith.build.setting import Setting
from weightsmith.build.survey import Survey, survey_source
from weightsmith.engines.builders import EDGELLM_EXPORT, PREFIX
from weightsmith.errors import UserError
from weightsmith.jsonfiles import Json
from weightsmith.model.foreign import Foreign
from weightsmith.model.spec import Spec
from weightsmith.targets.formats import refuse_impossible, step_params, text_only
from weightsmith.targets.gguf.kinds import NATIVE
from weightsmith.targets.routes import CONVERTERS, TEXT_ONLY, goes_upstream

TEXT_OPTIONS = {"text": ("eval", "text"), "calibration": ("gguf", "imatrix")}
ADDRESS_OPTIONS = (*TEXT_OPTIONS.values(), ("normalize", "base"), ("engine", "image"))
HANDED = "handed/"


@dataclass(frozen=True)
class PlannedModel:
    name: str
    targets: list[str]
    options: Json
    survey: Survey
    refusals: dict[str, str] = field(default_factory=dict)
    """Why a target can't be built. It becomes a failing job, so that the others go on."""
    engines: dict[str, PlannedEngine] = field(default_factory=dict)
    handoff: Handoff | None = None

    @property
    def evaluated(self) -> bool:
        return bool(self.options["eval"]["enabled"])

    @property
    def reading_options(self) -> Json:
        """The base is an input, and its address must change no key."""
        return {key: value for key, value in self.options["normalize"].items() if key not in ("base", TEXT_ONLY)}

    @property
    def text_only(self) -> Json:
        return text_only(self.options)

    @property
    def budgets(self) -> Json:
        return self.chosen("eval", "max_kl", "min_top1", "max_perplexity_ratio")

    def chosen(self, block: str, *keys: str) -> Json:
        return {key: value for key, value in self.options[block].items() if key in keys}

    def params(self, format_name: str, kind: str) -> Json:
        return step_params(f"{format_name}-{kind}", self.options)

    def goes_upstream(self, format_name: str, kind: str) -> bool:
        return goes_upstream(f"{format_name}-{kind}", self.survey.spec, self.options)

    def exact_parts(self, format_name: str, kind: str) -> list[str]:
        """The same converter's float32 and its run, which the gate needs where it does not know the layout."""
        knows_layout = format_name == "gguf" and (isinstance(self.survey.spec, Spec) or not self.is_of_kind("hf"))
        if knows_layout or not self.goes_upstream(format_name, kind):
            return []
        return [work(f"{format_name}/{role}", self.name) for role in ("exact", "exact_observed")]

    @property
    def is_held_whole(self) -> bool:
        return isinstance(self.survey.spec, Foreign) or any(self.goes_upstream(name, "") for name in CONVERTERS)

    def is_of_kind(self, kind: str) -> bool:
        return self.survey.layouts["source"].kind == kind

    def optional(self, role: str) -> list[str]:
        return [work(role, self.name)] if role in self.survey.inputs else []

    @property
    def size(self) -> int:
        """In bytes, of the source or of its weights in 16 bits."""
        return max(self.survey.size, 2 * self.survey.spec.parameters if isinstance(self.survey.spec, Spec) else 0)

    @property
    def least_sizes(self) -> tuple[int, int]:
        """Its parameters, and the bytes of its download. Where no config tells, the source is taken for float32."""
        source, spec = self.survey.inputs.get("source"), self.survey.spec
        download = source.size if source and source.job == "fetch" else 0
        return spec.parameters if isinstance(spec, Spec) else (source.size if source else 0) // 4, download

    @property
    def deferred(self) -> dict[str, PlannedEngine]:
        return {target: engine for target, engine in self.engines.items() if engine.place is Place.DEFERRED}

    def portable_parts(self, target: str, *roles: str) -> list[str]:
        """Those that an engine has of these roles, as made here or as handed over."""
        parts, prefix = self.engines[target].parts(self.evaluated), HANDED if self.handoff else ""
        return [work(prefix + parts[role], self.name) for role in roles if role in parts]

    def recorded_options(self, *targets: str) -> Json:
        """Those that bear on these targets, less any that names a file or an image."""
        engines = [self.engines[target] for target in targets if target in self.engines]
        formats = {name.partition("-")[0] for name in (*targets, *(engine.portable for engine in engines))}
        blocks = {
            block: {key: value for key, value in options.items() if (block, key) not in ADDRESS_OPTIONS}
            for block, options in self.options.items()
            if block in ("normalize", "eval", *formats)
        }
        return {block: dict(sorted(options.items())) for block, options in sorted(blocks.items())}

    def own_images(self, target: str) -> set[str]:
        engine, names = self.engines.get(target), {"convert"}
        if engine and isinstance(engine.image, str):
            names.add(engine.image)
        if self.handoff:
            return names
        portable = engine.portable if engine else target
        format_name, _, kind = portable.partition("-")
        in_llamacpp = (format_name == "gguf" and (self.evaluated or kind not in NATIVE)) or (
            self.evaluated and self.is_of_kind("gguf")
        )
        needs = {
            self.survey.reader_image: True,
            "fetch": any(given.job == "fetch" for given in self.survey.inputs.values()),
            "onnx": format_name == "onnx" and (self.evaluated or not self.goes_upstream(format_name, kind)),
            "upstream": self.goes_upstream(format_name, kind),
            "edgellm": portable == EDGELLM_EXPORT,
            "llamacpp": in_llamacpp,
        }
        return names | {name for name, needed in needs.items() if needed} | ({"reference"} if self.evaluated else set())


def plan_model(name: str, settings: Json, setting: Setting, handoff: Handoff | None) -> PlannedModel:
    targets, options = list(dict.fromkeys(settings["targets"])), settings["options"]
    try:
        survey = (
            Survey({}, {}, handoff.spec(), handoff.record["licences"])
            if handoff
            else _survey(settings["source"], options)
        )
    except (UserError, OSError) as error:
        return PlannedModel(name, targets, options, Survey({}), dict.fromkeys(targets, str(error)))
    model = PlannedModel(name, targets, options, survey, handoff=handoff)
    for target in targets:
        try:
            _plan_target(model, target, setting)
        except (UserError, OSError) as error:
            model.refusals[target] = str(error)
            model.engines.pop(target, None)
    return model


def _survey(source: str | list[str], options: Json) -> Survey:
    survey = survey_source(source, options["normalize"])
    texts = {
        role: text_input(options[block][key], f"options.{block}.{key}")
        for role, (block, key) in TEXT_OPTIONS.items()
        if key in options[block]
    }
    return replace(survey, inputs=survey.inputs | texts)


def _plan_target(model: PlannedModel, target: str, setting: Setting) -> None:
    handoff = model.handoff
    if target.startswith(PREFIX):
        builder = handoff.builder(target) if handoff else None
        engine = model.engines[target] = plan_engine(target, model.survey, model.options, setting, builder)
        if handoff:
            parts = engine.parts(model.evaluated).values()
            model.survey.inputs.update({HANDED + part: Input("handed", handoff.order(part)) for part in parts})
    elif model.survey.spec:
        refuse_impossible(target, model.survey.spec, model.options, has_vision=model.survey.has_vision)
    for name in sorted(model.own_images(target)):
        _require_lock(name, setting)


def _require_lock(name: str, setting: Setting) -> None:
    """Not every environment can be locked for every platform beforehand."""
    if not lock_path(name).exists():
        if not setting.online:
            raise UserError(f"The image {name} has no lock for {this_platform().conda}.")
        # Imported here because it is slow, and rarely needed.
        from weightsmith.build.solver import renew_lock

        print(f"note: made {renew_lock(name)}, since there was none. Keep it to stay at its packages.", file=sys.stderr)

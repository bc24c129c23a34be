"""What the rule files ask of the plan: wildcard constraints, and inputs and parameters that differ between jobs."""

import re
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from weightsmith.base.devices import Device
from weightsmith.base.jsonfiles import Json
from weightsmith.engines.builders import LLAMACPP
from weightsmith.evaluate.runtimes.table import RUNTIMES
from weightsmith.host.locations import image, work
from weightsmith.host.plan.cross import compiling_params
from weightsmith.host.plan.orders import ForJob
from weightsmith.host.plan.plan import Plan, image_key
from weightsmith.host.plan.planned_model import PlannedModel
from weightsmith.host.plan.search import search_inputs
from weightsmith.model.gguf.projector import PROJECTOR_PREFIX
from weightsmith.records.options import stated
from weightsmith.records.orders import Order
from weightsmith.targets.format import Target
from weightsmith.targets.formats import FORMATS, artifact_named
from weightsmith.targets.gguf.kinds import AUTO, SIZE_IN_NAME, split_size


def one_of(names: Iterable[str]) -> str:
    """Returns a wildcard constraint for these names, which matches nothing where there are none."""
    return "|".join(map(re.escape, names)) or "(?!)"


def one_of_targets(names: Iterable[str]) -> str:
    """Returns a wildcard constraint for these targets or kinds, in which any size may follow `auto`."""
    return "|".join(re.escape(name) + (f"(?:-{SIZE_IN_NAME})?" if name.endswith(AUTO) else "") for name in names)


class Wiring:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def model(self, wildcards: Any) -> PlannedModel:
        """Returns the plan of the job's model."""
        return self._plan.models[wildcards.model]

    def source_model(self, wildcards: Any) -> PlannedModel | None:
        """Returns the model that the job's is measured against: itself, or a compared file's source, if it has one."""
        comparison = self._plan.comparison
        if wildcards.model not in comparison.files:
            return self.model(wildcards)
        return self._plan.models[comparison.source] if comparison.source else None

    def of_source(self, manifest: str | ForJob) -> ForJob:
        """Returns an input function for a manifest of that model. It takes the manifest's path with its wildcard."""

        def paths(wildcards: Any) -> list[str]:
            source, path = self.source_model(wildcards), manifest(wildcards) if callable(manifest) else manifest
            return [path.format(model=source.name)] if source else []

        return paths

    def embeds(self, wildcards: Any) -> bool:
        """Tells whether the job's model, or the source that it is compared with, embeds text and generates none."""
        return (self.source_model(wildcards) or self.model(wildcards)).survey.embeds

    def target(self, format_name: str, wildcards: Any) -> Target:
        """Returns the job's target in this format. The wildcard `kind` holds any size too."""
        return Target(FORMATS[format_name], *split_size(wildcards.kind))

    def items(self, kind: type[Order]) -> str:
        """Matches `model/role` for the inputs that this kind of order brings."""
        items = []
        for name, model in self._plan.models.items():
            orders = {role: given.order for role, given in model.survey.inputs.items()} | model.handed
            items += [f"{name}/{role}" for role, order in orders.items() if isinstance(order, kind)]
        return one_of(items)

    def pairs(self, *, refused: bool) -> str:
        """Matches `model/target`."""
        return one_of(
            f"{name}/{target}"
            for name, model in self._plan.models.items()
            for target in model.targets
            if (target in model.refusals) == refused and target not in model.deferred
        )

    def if_given(self, role: str, manifest: str | None = None) -> ForJob:
        """Returns an input function for what a model may lack, such as `base`, or for a manifest that follows it."""

        def paths(wildcards: Any) -> list[str]:
            return [work(manifest or role, wildcards.model)] if role in self.model(wildcards).survey.inputs else []

        return paths

    def by_route(self, format_name: str, kind: str | None = None, *, native: Any, upstream: Any) -> ForJob:
        """Returns a function that picks a value by whose converter writes the kind, by default the job's own."""

        def value(wildcards: Any) -> Any:
            target = Target(FORMATS[format_name], kind) if kind else self.target(format_name, wildcards)
            return native if self.model(wildcards).route(target) == "native" else upstream

        return value

    def by_purpose(self, *, generator: Any, embedder: Any) -> ForJob:
        """Returns a function that picks a value by whether the job's model generates text or embeds it."""
        return lambda wildcards: embedder if self.embeds(wildcards) else generator

    def conversion(self, format_name: str, kind: str | None = None) -> ForJob:
        """Returns a function for a converter's parameters: the kind, by default the job's, and its options."""
        format_ = FORMATS[format_name]
        return lambda wildcards: self.model(wildcards).conversion_params(Target(format_, kind or wildcards.kind))

    def quantized(self, format_name: str) -> ForJob:
        """Returns an input function for the quantiser's codes, if the job's target has any."""

        def paths(wildcards: Any) -> list[str]:
            target = self.target(format_name, wildcards)
            has_codes = self.model(wildcards).has_codes(target)
            return [work(f"{target.name}/quantized", wildcards.model)] if has_codes else []

        return paths

    def scheme(self, wildcards: Any) -> Json:
        """Returns the quantiser's parameters. They name no format, so targets with one grid share its work."""
        scheme = self.model(wildcards).scheme(artifact_named(wildcards.target))
        assert scheme is not None
        return asdict(scheme)

    def size_check(self, wildcards: Any) -> list[str]:
        """Returns the check of gguf-auto's largest size. If that fails, there is nothing to measure for."""
        model = self.model(wildcards)
        fitted = [target for target in model.artifacts if target.kind == AUTO]
        largest = max(fitted, key=lambda target: model.fit_params(target)["bytes"], default=None)
        check = "room" if model.options.quantize.mix is None else "mix"
        return [work(f"{largest.name}/{check}", wildcards.model)] if largest else []

    def sizes_first(self, wildcards: Any) -> list[str]:
        """Returns that check where all of a model's artifacts are gguf-auto, so that no work precedes a refusal."""
        return self.size_check(wildcards) if all(each.kind == AUTO for each in self.model(wildcards).artifacts) else []

    def search_inputs(self, wildcards: Any) -> dict[str, str]:
        """Returns the manifests from which the size of the job's gguf-auto is chosen, if it is searched for."""
        return search_inputs(self.model(wildcards), self.target("gguf", wildcards))

    def kind(self, wildcards: Any) -> Json:
        """Returns the parameters of a step that needs to know its target's kind, and no more."""
        return {"kind": split_size(wildcards.kind)[0]}

    def options(self, block: str, *names: str) -> ForJob:
        """Returns a function that gives some of a model's options as a step's parameters."""
        return lambda wildcards: stated(self.model(wildcards).options.block(block), *names)

    def portable_part(self, role: str) -> ForJob:
        """Returns the manifest of the portable stage that has this role for the job's engine, if it needs one."""
        return lambda wildcards: list(self.model(wildcards).portable_parts(wildcards.engine, role).values())

    def reference_of_engines(self, wildcards: Any) -> str:
        """Returns the manifest of the reference that a model's engines are measured against."""
        return work(self.model(wildcards).reference_of_engines, wildcards.model)

    def llamacpp_image(self, wildcards: Any) -> str:
        """Returns llama.cpp's image for a step that runs any projector: with the vision library if there may be one."""
        model, given = self.model(wildcards), self._plan.given.get(wildcards.model)
        survey = model.survey
        # A config behind a URL is read only after the download.
        is_unknown = survey.spec is None and any(layout.kind == "hf" for layout in survey.layouts.values())
        keeps_vision = (survey.has_vision or is_unknown) and not model.options.normalize.text_only
        is_given = given is not None and any(name.startswith(PROJECTOR_PREFIX) for name in given.taking.paths)
        return image("llamacpp-vision" if keeps_vision or is_given else "llamacpp")

    def serving_images(self) -> list[str]:
        """Returns the images from which the plan's artifacts are served. An engine's is the one that built it."""
        targets = (target for model in self._plan.models.values() for target in model.targets.values())
        names = {RUNTIMES[target.format.runtime].serving_image for target in targets if isinstance(target, Target)}
        return [image(name) for name in sorted(filter(None, names))]

    def engine_image(self, wildcards: Any) -> str:
        """Returns the image of the builder of the job's engine."""
        name = self.model(wildcards).engines[wildcards.engine].image
        assert name is not None
        return image(image_key(name))

    def running_image(self, wildcards: Any) -> str:
        """Returns the image in which the gate runs the job's engine: its builder's, or for a rehearsal our own."""
        is_rehearsed = self.model(wildcards).is_rehearsed(wildcards.engine)
        return image("llamacpp-server") if is_rehearsed else self.engine_image(wildcards)

    def engine_programs(self, wildcards: Any) -> list[str]:
        """Returns what has been compiled for the device, where the builder's image does not have it."""
        model = self.model(wildcards)
        if model.engines[wildcards.engine].builder is not LLAMACPP:
            return []
        cross_compiled = model.portable_parts(wildcards.engine, "programs")
        return list(cross_compiled.values()) or [work(f"{wildcards.engine}/programs", wildcards.model)]

    def running_programs(self, wildcards: Any) -> list[str]:
        """Returns the same, unless this machine can't run them."""
        return [] if self.model(wildcards).is_rehearsed(wildcards.engine) else self.engine_programs(wildcards)

    def compiling(self, wildcards: Any) -> Json:
        """Returns the parameters of compiling llama.cpp for the job's engine, or else for this machine's GPU."""
        engine = wildcards.get("engine")
        device = self.model(wildcards).engines[engine].device if engine else self._plan.site.gpu
        assert device is not None
        return compiling_params(device, is_cross=False)

    def board(self, wildcards: Any) -> Device:
        """Returns the Jetson that the job's model is cross-compiled for."""
        engines = self.model(wildcards).engines.values()
        return next(engine.device for engine in engines if engine.is_cross_compiled and engine.device)

    def handoff_parts(self, wildcards: Any) -> dict[str, str]:
        """Returns the manifests that go into a model's hand-off by their names there, and those of any search."""
        model = self.model(wildcards)
        portables = (each.portable for each in model.handed_over.values())
        searches = [f"{portable.name}/mix" for portable in portables if model.is_searched(portable)]
        return {part: work(part, wildcards.model) for part in (*model.handoff_parts, *searches)}

    def release_inputs(self, wildcards: Any) -> dict[str, str]:
        """Returns the manifests of the job's artifact and verdicts, by their roles."""
        name, target = wildcards.pair.split("/")
        return self._plan.models[name].release_inputs(target)

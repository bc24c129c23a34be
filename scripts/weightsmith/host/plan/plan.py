"""The plan: every model's, and the images. It is made whole before the first job."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from weightsmith.base.errors import UserError
from weightsmith.engines.builders import ENGINE_TARGETS, EngineTarget
from weightsmith.host.config.checking import ModelConfig, checked_config
from weightsmith.host.images.images import recipe_digest
from weightsmith.host.images.locks import lock_path
from weightsmith.host.images.recipes import image_names
from weightsmith.host.locations import HANDOFF, result_folder, work
from weightsmith.host.plan.compared import plan_comparison
from weightsmith.host.plan.draft import plan_draft_model
from weightsmith.host.plan.engine_plan import locate
from weightsmith.host.plan.given import Given, plan_given
from weightsmith.host.plan.handoff import handed_models, read_handoffs
from weightsmith.host.plan.model_plan import plan_model
from weightsmith.host.plan.places import refuse_taken_places, refuse_working_in_a_source
from weightsmith.host.plan.site import JETSON, Site
from weightsmith.records.images import ImageName

JETSON_ENGINE = ENGINE_TARGETS["engine-fp16"]
HANDOFF_RESULT = "handoff/result"
HANDOFF_ALONE = ""


def image_key(name: ImageName) -> str:
    """The stem of its marker file."""
    return name if isinstance(name, str) else f"vendor-{recipe_digest(name)[:12]}"


class Plan:
    def __init__(self, config: Mapping[str, Any], site: Site) -> None:
        handoffs = read_handoffs(config["handoff"]) if config.get("handoff") else {}
        if handoffs:
            config = {**config, "models": handed_models(handoffs, config.get("models"))}
        checked = checked_config(config)
        if not handoffs:
            refuse_working_in_a_source(checked.models.values())
        self.site, self.isolation_required = site, checked.isolation_required
        self.models, self.comparison = plan_comparison(checked.models, site)
        models = {
            name: _with_engines(name, each, site, handed=bool(handoffs))
            for name, each in checked.models.items()
            if not each.compared
        }
        self.models |= {name: plan_model(name, each, site, handoffs.get(name)) for name, each in models.items()}
        for name in models:
            self.models |= plan_draft_model(self.models[name], site)
        self.given: dict[str, Given] = {}
        for name, each in models.items():
            if each.given:
                self.models[name], self.given[name] = plan_given(self.models[name], each.given)
        refuse_taken_places(self.models.values())
        in_engines = [engine.image for model in self.models.values() for engine in model.engines.values()]
        in_gates = [image for model in self.models.values() for image in model.on_gpu.values()]
        self.images = {image_key(name): name for name in (*image_names(), *filter(None, in_engines), *in_gates)}
        self.recipes = {
            key: recipe_digest(name)
            for key, name in self.images.items()
            if not isinstance(name, str) or lock_path(name).exists()
        }

    def deferred(self) -> list[tuple[str, str]]:
        """Returns the model and target of each engine that is left to its Jetson."""
        return [(model.name, target) for model in self.models.values() for target in model.deferred]

    def folder_of(self, name: str, target: str) -> Path:
        """Returns where a target ends up: in results/, or in its model's hand-off."""
        is_handoff = target == HANDOFF_ALONE or target in self.models[name].deferred
        return HANDOFF / name if is_handoff else result_folder(name, target)

    def results(self) -> dict[tuple[str, str], str]:
        """Returns the manifest that ends each target of each model."""
        return {
            (name, target): work(HANDOFF_RESULT if target in model.deferred else f"{target}/result", name)
            for name, model in self.models.items()
            for target in model.targets
        }

    def outputs(self) -> dict[tuple[str, str], str]:
        """Returns the same, and each hand-off that ends no target, since its engines are built here too."""
        names = (name for name, model in self.models.items() if model.handed_over and not model.deferred)
        return self.results() | {(name, HANDOFF_ALONE): work(HANDOFF_RESULT, name) for name in names}


def _with_engines(name: str, model: ModelConfig, site: Site, *, handed: bool) -> ModelConfig:
    """Adds the profile's engine, and stops the whole run where a GPU is missing."""
    engines = [target for target in model.targets if isinstance(target, EngineTarget)]
    if site.profile == JETSON and not engines:
        engines, model = [JETSON_ENGINE], replace(model, targets=[*model.targets, JETSON_ENGINE])
    for target in engines:
        try:
            locate(target, model.options.engine, site, handed=handed)
        except UserError as error:
            raise UserError(f"{name}: {error}") from None
    return model

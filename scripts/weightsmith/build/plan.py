"""The plan, made whole before the first job, and what the rule files ask of it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from weightsmith.build import shared
from weightsmith.build.code import code_digest, package_digest
from weightsmith.build.config import checked_config
from weightsmith.build.digests import value_digest
from weightsmith.build.engine_plan import Place, PlannedEngine, locate
from weightsmith.build.files import load_record, save_record
from weightsmith.build.handoff import handed_models, read_handoffs
from weightsmith.build.images import ImageName, recipe_of
from weightsmith.build.locations import WORK, image, work
from weightsmith.build.model_plan import PlannedModel, plan_model
from weightsmith.build.recipes import locked_images
from weightsmith.build.setting import JETSON, Setting
from weightsmith.engines.builders import PREFIX
from weightsmith.errors import UserError
from weightsmith.jsonfiles import Json

# A larger source has its headers read first, so that a fault in them shows within seconds. A smaller one is hashed
# in the time that this would take.
SLOW_TO_HASH = 4 << 30
JETSON_ENGINE = "engine-fp16"
HANDOFF_RESULT = "handoff/result"
SIZE_OPTIONS = ("batch", "context", "prompt", "memory_gb")


def one_of(names: Iterable[str]) -> str:
    """A wildcard constraint, which matches nothing where there are no names."""
    return "|".join(map(re.escape, names)) or "(?!)"


def image_key(name: ImageName) -> str:
    return name if isinstance(name, str) else f"vendor-{recipe_of(name).digest[:12]}"


class Plan:
    def __init__(self, config: Mapping[str, Any], setting: Setting) -> None:
        handoffs = read_handoffs(config["handoff"]) if config.get("handoff") else {}
        checked = checked_config(
            {**config, "models": handed_models(handoffs, config.get("models"))} if handoffs else config
        )
        self.isolation: str = checked["isolation"]
        self.setting = setting
        for name, model in checked["models"].items():
            _settle_engines(name, model, setting, handed=bool(handoffs))
        self.models = {
            name: plan_model(name, model, setting, handoffs.get(name)) for name, model in checked["models"].items()
        }
        in_engines = [engine.image for model in self.models.values() for engine in model.engines.values()]
        self.images = {image_key(name): name for name in (*locked_images(), *filter(None, in_engines))}
        self.recipes = {key: recipe_of(name).digest for key, name in self.images.items()}

    def __getitem__(self, wildcards: Any) -> PlannedModel:
        return self.models[wildcards.model]

    def engine(self, wildcards: Any) -> PlannedEngine:
        return self[wildcards].engines[wildcards.engine]

    def deferred(self) -> list[tuple[str, str]]:
        return [(model.name, target) for model in self.models.values() for target in model.deferred]

    def results(self) -> dict[tuple[str, str], str]:
        return {
            (name, target): work(HANDOFF_RESULT if target in model.deferred else f"{target}/result", name)
            for name, model in self.models.items()
            for target in model.targets
        }

    def needed_images(self) -> list[str]:
        keys: set[str] = set()
        for model in self.models.values():
            keys |= {
                key for target in model.targets if target not in model.refusals for key in model.own_images(target)
            }
            keys |= {image_key(engine.image) for engine in model.engines.values() if engine.image}
        refused = [path for (name, target), path in self.results().items() if target in self.models[name].refusals]
        return [*map(image, sorted(keys)), *refused]

    def engine_images(self, wildcards: Any) -> list[str]:
        """With ours, in which the runner tries how containers start."""
        return [image(image_key(self.engine(wildcards).image or "")), image("convert")]

    def handoff_parts(self, name: str) -> list[str]:
        model = self.models[name]
        return sorted({part for engine in model.deferred.values() for part in engine.parts(model.evaluated).values()})

    def items(self, job: str) -> str:
        """Matches `model/role` for the inputs that this job brings."""
        inputs = ((model, *item) for model in self.models.values() for item in model.survey.inputs.items())
        return one_of(f"{model.name}/{role}" for model, role, given in inputs if given.job == job)

    def pairs(self, *, refused: bool) -> str:
        """Matches `model/target`."""
        return one_of(
            f"{name}/{target}"
            for name, model in self.models.items()
            for target in model.targets
            if (target in model.refusals) == refused and target not in model.deferred
        )

    def order_image(self, key: str) -> str:
        return _filed({"job": "image", "image": self.images[key], "recipe": self.recipes[key]})

    def order_step(self, module: str, image_name: str, params: Json | None = None) -> str:
        return _filed(self._step(module, image_name) | {"params": params or {}})

    def order_conversion(self, wildcards: Any, format_name: str, kind: str, native_image: str) -> str:
        model = self[wildcards]
        upstream = model.goes_upstream(format_name, kind)
        module = f"targets.{format_name}.{'upstream' if upstream else 'convert'}"
        return self.order_step(module, "upstream" if upstream else native_image, model.params(format_name, kind))

    def conversion_image(self, wildcards: Any, format_name: str, kind: str, native_image: str) -> str:
        return image("upstream" if self[wildcards].goes_upstream(format_name, kind) else native_image)

    def order_input(self, item: str) -> str:
        name, role = item.split("/", 1)
        model = self.models[name]
        given = model.survey.inputs[role]
        step = self._step("sources.fetch", "fetch") if given.job == "fetch" else {}
        if given.job == "local" and given.size > SLOW_TO_HASH and role in model.survey.layouts:
            look = {"image": model.survey.reader_image, "isolation": self.isolation, "params": model.reading_options}
            step = {} if model.survey.layouts[role].kind == "adapter" else {"first_look": look}
        return _filed(step | {"job": given.job, **given.order})

    def order_engine(self, wildcards: Any, *, builds: bool) -> str:
        engine = self.engine(wildcards)
        assert engine.image is not None
        order = self._step(f"{'engines' if builds else 'evaluate.engine'}.{engine.builder.name}", engine.image)
        gpu = engine.builder.needs_gpu or not builds
        order |= {"job": "engine", "builder": engine.builder.name, "precision": engine.precision, "gpu": gpu}
        order |= {"device": engine.device and asdict(engine.device), "on_node": engine.place is Place.NODE}
        return _filed(
            order | {"options": self[wildcards].chosen("engine", *SIZE_OPTIONS), "found": self._found(engine)}
        )

    def order_handoff(self, name: str) -> str:
        model = self.models[name]
        # The device detects what it is.
        options = model.recorded_options(*model.deferred) | {"engine": model.chosen("engine", "image", *SIZE_OPTIONS)}
        engines = {target: engine.builder.name for target, engine in model.deferred.items()}
        order = {"job": "handoff", "name": name, "parts": self.handoff_parts(name), "engines": engines}
        return _filed(
            order | {"options": options, "licences": model.survey.licences, "plan": self._digest(model, None)}
        )

    def order_refusal(self, pair: str) -> str:
        name, target = pair.split("/")
        return _filed({"job": "refuse", "message": self.models[name].refusals[target]})

    def order_release(self, pair: str) -> str:
        name, target = pair.split("/")
        engine = (model := self.models[name]).engines.get(target)
        order: Json = {"job": "release", "name": name, "target": target, "notes": engine.notes if engine else []}
        order |= {"builder": engine and engine.builder.name, "options": model.recorded_options(target)}
        order |= {"licences": model.survey.licences, "images": model.handoff.record["images"] if model.handoff else {}}
        return _filed(order | {"plan": self._digest(model, engine)})

    def order_report(self) -> str:
        return _filed({"job": "report", "code": package_digest()})

    def _found(self, engine: PlannedEngine) -> Json | None:
        """There for Snakemake, so that a new driver reruns the job."""
        return asdict(self.setting.gpu) if engine.place is Place.HERE and self.setting.gpu else None

    def _digest(self, model: PlannedModel, engine: PlannedEngine | None) -> str:
        """Snakemake does not look at the parameters of a job whose manifest has been collected."""
        orders = {role: given.order for role, given in model.survey.inputs.items()}
        options = model.options | {"normalize": model.reading_options | model.text_only}
        recipes = {key: digest for key, digest in self.recipes.items() if isinstance(self.images[key], str)}
        device = engine and [engine.builder.name, engine.image, self._found(engine)]
        return value_digest(
            [orders, options, self.isolation, recipes, device, package_digest(), shared.address_to_write()]
        )

    def _step(self, module: str, image_name: ImageName) -> Json:
        # The digests are there for Snakemake, which reruns a job when its order changes.
        recipe = self.recipes.get(image_key(image_name), "")
        digests = {"code": code_digest(f"weightsmith.{module}")[:16], "recipe": recipe[:16]}
        return {"job": "step", "module": module, "image": image_name, "isolation": self.isolation, **digests}


def _filed(order: Json) -> str:
    """Keeps an order in a file named for its content, so that a job's command stays readable."""
    path = WORK / "orders" / f"{order.get('module', order['job'])}-{value_digest(order)[:16]}.json"
    if load_record(path) != order:
        save_record(path, order)
    return str(path)


def _settle_engines(name: str, model: Json, setting: Setting, *, handed: bool) -> None:
    """Adds the profile's engine, and stops the whole run where a GPU is missing."""
    if setting.profile == JETSON and not any(target.startswith(PREFIX) for target in model["targets"]):
        model["targets"] = [*model["targets"], JETSON_ENGINE]
    for target in (target for target in model["targets"] if target.startswith(PREFIX)):
        try:
            locate(target, model["options"]["engine"], setting, handed=handed)
        except UserError as error:
            raise UserError(f"{name}: {error}") from None

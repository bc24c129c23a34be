"""Writes the order of each job. Each method is a rule's `params.order`, or returns it."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from msgspec import structs

from weightsmith.base.devices import CPU, Device, parse_device
from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.checks.budgets import LOGIT_BUDGETS
from weightsmith.evaluate.exams.harness.files import DATA_ROLE
from weightsmith.host.config.fit import TRIALS
from weightsmith.host.files import load_record, save_record
from weightsmith.host.images.llamacpp.source import locked_source, project_files
from weightsmith.host.locations import WORK
from weightsmith.host.plan.draft import draft_name
from weightsmith.host.plan.engine_plan import BUILTIN_REFERENCE, Place, PlannedEngine
from weightsmith.host.plan.plan import Plan
from weightsmith.host.plan.search import trials_left
from weightsmith.host.steps.table import INSPECTION_STEP, program_of
from weightsmith.host.store import shared
from weightsmith.host.store.code import package_digest
from weightsmith.host.store.digests import file_digest, value_digest
from weightsmith.model.gguf.drafting import DRAFT_ROLE
from weightsmith.records import orders
from weightsmith.records.codec import to_json
from weightsmith.records.options import stated
from weightsmith.records.steps import FETCH_STEP
from weightsmith.targets.format import Target
from weightsmith.targets.gguf.format import GGUF
from weightsmith.targets.gguf.kinds import split_size

# A larger source has its headers read first, so that a fault in them shows within seconds. A smaller one is hashed
# in the time that this would take.
SLOW_TO_HASH = 4 << 30

ForJob = Callable[[Any], Any]
"""Takes a job's wildcards."""


class Orders:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def step(self, name: str | ForJob, params: Json | ForJob | None = None) -> ForJob:
        """Returns the order function of a step, from its stable name and its parameters."""
        return lambda wildcards: filed(self._step(_value(name, wildcards), _value(params or {}, wildcards)))

    def judge(
        self, name: str | ForJob, params: Json | ForJob | None = None, budgets: Collection[str] = tuple(LOGIT_BUDGETS)
    ) -> ForJob:
        """Returns the order function of a step whose verdict must also meet the model's share of these budgets."""

        def order(wildcards: Any) -> str:
            step = self._step(_value(name, wildcards), _value(params or {}, wildcards))
            # A trial and a compared file are to give their figures whatever those are.
            is_trial = split_size(wildcards.get("target", ""))[1] in TRIALS
            model = self._plan.models[wildcards.model]
            # The budgets were set for the user's text, and a rehearsal has the one that the board will have.
            is_on_other_text = wildcards.get("engine") in model.handed_over and "text" in model.survey.inputs
            if is_trial or is_on_other_text or wildcards.model in self._plan.comparison.files:
                return filed(step)
            return filed(structs.replace(step, budgets=stated(model.options.eval, *budgets)))

        return order

    def mix(self, name: str, params: ForJob) -> ForJob:
        """Returns the order function of the step that chooses gguf-auto's types, whose size may be open."""

        def order(wildcards: Any) -> str:
            model, step = self._plan.models[wildcards.model], self._step(name, params(wildcards))
            target = Target(GGUF, *split_size(wildcards.kind))
            if not model.is_searched(target):
                return filed(step)
            fields: Json = structs.asdict(step) | {"budgets": model.budgets}
            return filed(orders.SearchOrder(**fields, trials_left=trials_left(target)))

        return order

    def image(self, wildcards: Any) -> str:
        """Files the order to build or pull an image, which changes with its recipe."""
        return filed(orders.ImageOrder(self._plan.images[wildcards.name], self._plan.recipes.get(wildcards.name)))

    def input(self, wildcards: Any) -> str:
        """Files the order that brings one of a model's inputs: a download, local files or a part of a hand-off."""
        name, role = wildcards.item.split("/", 1)
        model = self._plan.models[name]
        if role in model.handed:
            return filed(model.handed[role])
        given, layout = model.survey.inputs[role], model.survey.layouts.get(role)
        order = structs.replace(given.order, role=role)
        if isinstance(order, orders.FetchOrder):
            return filed(structs.replace(order, isolation_required=self._plan.isolation_required))
        if given.size > SLOW_TO_HASH and layout and layout.kind != "adapter":
            look = orders.FirstLook(self._step(INSPECTION_STEP, model.reading_params), model.survey.reader_image)
            return filed(structs.replace(order, first_look=look))
        return filed(order)

    def datasets(self, wildcards: Any) -> str:
        """Files the order to download the datasets that a model's benchmarks have named."""
        required = self._plan.isolation_required
        return filed(orders.DatasetsOrder(program=program_of(FETCH_STEP), role=DATA_ROLE, isolation_required=required))

    def llamacpp_source(self, wildcards: Any) -> str:
        """Files the order to store llama.cpp's source, which changes with its pin and our CMake project."""
        return filed(orders.LlamacppSourceOrder([locked_source()["sha256"], *map(file_digest, project_files())]))

    def draft(self, wildcards: Any) -> str:
        """Files the order to take a built model as another's draft."""
        return filed(orders.DraftOrder())

    def engine_build(self, wildcards: Any) -> str:
        """Files the order to build an engine for its planned device."""
        return self._engine(wildcards, builds=True)

    def engine_run(self, wildcards: Any) -> str:
        """Files the order to run a built engine on its planned device."""
        return self._engine(wildcards, builds=False)

    def handoff(self, wildcards: Any) -> str:
        """Files the order to write a model's hand-off, with the options that its device will need."""
        model = self._plan.models[wildcards.model]
        # The device detects its GPU, and needs to know of a user's own image.
        on_gpu = any(each.runs_on_gpu for each in model.handed_over.values())
        engine = {key: value for key, value in model.stated_engine_options.items() if key != "device"}
        engine |= {} if on_gpu else {"device": CPU}
        if model.options.engine.image:
            engine["image"] = model.options.engine.image
        options = model.recorded_options(*model.handed_over) | {"engine": engine}
        if model.reference_of_engines == BUILTIN_REFERENCE:
            # They were set for the user's text, and have been met on it here. The device measures on another.
            options["eval"] = {key: value for key, value in options["eval"].items() if key not in LOGIT_BUDGETS}
        return filed(
            orders.HandoffOrder(
                name=model.name,
                parts=model.handoff_parts,
                engines={
                    target: orders.DeferredEngine(each.builder.name, each.precision, each.device)
                    for target, each in model.handed_over.items()
                    if each.device
                },
                engine_options=replace(model.options.engine, draft=model.draft),
                options=options,
                licences=model.survey.licences,
                plan_digest=self.plan_digest(model.name, ""),
            )
        )

    def refusal(self, wildcards: Any) -> str:
        """Files the order to fail with what planning has found wrong with a target."""
        name, target = wildcards.pair.split("/")
        return filed(orders.RefusalOrder(self._plan.models[name].refusals[target]))

    def release(self, wildcards: Any) -> str:
        """Files the order to fill a result's folder, which changes with all that leads to the result."""
        name, target = wildcards.pair.split("/")
        model = self._plan.models[name]
        engine = model.engines.get(target)
        return filed(
            orders.ReleaseOrder(
                name=name,
                target=target,
                builder=engine.builder.name if engine else None,
                engine_notes=engine.notes if engine else [],
                options=model.recorded_options(target),
                licences=model.survey.licences,
                handed_images=model.handoff.record.images if model.handoff else {},
                plan_digest=self.plan_digest(name, target),
            )
        )

    def report(self, wildcards: Any) -> str:
        """Files the order to write the report, which changes with the code."""
        return filed(orders.ReportOrder(package_digest()))

    def _step(self, name: str, params: Json) -> orders.StepOrder:
        return orders.StepOrder(
            program=program_of(name), params=params, isolation_required=self._plan.isolation_required
        )

    def _engine(self, wildcards: Any, *, builds: bool) -> str:
        model = self._plan.models[wildcards.model]
        engine = model.engines[wildcards.engine]
        is_rehearsal = not builds and model.is_rehearsed(wildcards.engine)
        return filed(
            orders.EngineOrder(
                program=program_of(engine.builder.build_step if builds else engine.builder.run_step),
                isolation_required=self._plan.isolation_required,
                builder=engine.builder.name,
                precision=engine.precision,
                builds=builds,
                needs_gpu=engine.builds_on_gpu if builds else engine.runs_on_gpu and not is_rehearsal,
                on_node=engine.place is Place.NODE,
                wanted=parse_device(CPU) if is_rehearsal else engine.device,
                found=self._found(engine),
                options=replace(model.options.engine, draft=model.draft),
            )
        )

    def _found(self, engine: PlannedEngine) -> Device | None:
        return self._plan.site.gpu if engine.place is Place.HERE else None

    def plan_digest(self, name: str, target: str) -> str:
        """Returns a digest of all that leads to a result, since Snakemake ignores a job whose manifest has gone."""
        plan, model = self._plan, self._plan.models[name]
        engine = None if target in model.deferred else model.engines.get(target)
        inputs = {role: given.order for role, given in model.survey.inputs.items()} | model.handed
        if draft := plan.models.get(draft_name(name)):
            inputs[DRAFT_ROLE] = draft.survey.inputs["source"].order
        # The base and the draft are among the inputs, and their addresses may be secrets.
        options = replace(model.options, normalize=replace(model.options.normalize, base=None))
        options = replace(options, engine=replace(options.engine, draft=model.draft))
        recipes = {key: digest for key, digest in plan.recipes.items() if isinstance(plan.images[key], str)}
        device: object = [engine.builder.name, engine.image, self._found(engine)] if engine else None
        if model.on_gpu:
            device = [device, model.on_gpu, plan.site.gpu]
        facts = [inputs, options, plan.isolation_required, recipes, device, package_digest(), shared.address_to_write()]
        if target not in model.targets or target in model.deferred:
            facts.append({key: [each.builder.name, each.device] for key, each in model.handed_over.items()})
        return value_digest(to_json(facts))


def _value(given: Any, wildcards: Any) -> Any:
    return given(wildcards) if callable(given) else given


def filed(order: orders.Order) -> str:
    """Writes an order to a file named for its content and its step, and returns the path for the job's command."""
    content = to_json(order)
    label = order.program.step if isinstance(order, orders.StepOrder) else content["job"]
    path = WORK / "orders" / f"{label}-{value_digest(content)[:16]}.json"
    if load_record(path, Json) != content:
        save_record(path, content)
    return str(path)

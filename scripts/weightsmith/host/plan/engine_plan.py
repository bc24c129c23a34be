"""Plans an engine: for which device, where it is built, by which builder and in which image."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from weightsmith.base.devices import CPU, OPTION, SMALLEST_COMMON_JETSON, Device, parse_device
from weightsmith.base.errors import UserError
from weightsmith.engines import builders
from weightsmith.engines.builders import LLAMACPP, RTX_CAPABILITIES, VLLM_BUILDER, Builder, EngineTarget
from weightsmith.engines.footprints import GgufShape, Room
from weightsmith.engines.shapes import model_shape
from weightsmith.engines.sizing import nominal_room, refuse_too_large, size_engine
from weightsmith.host.config.options import ModelOptions
from weightsmith.host.gpu import machine
from weightsmith.host.gpu.image_needs import refuse_unfit_machine, refuse_unfit_model
from weightsmith.host.images.vendor import vendor_definition, vendor_image
from weightsmith.host.plan.cross import CROSS_PROGRAMS, can_cross_compile, cross_image
from weightsmith.host.plan.site import CLUSTER, JETSON, Site
from weightsmith.host.plan.survey import Survey
from weightsmith.model.description import Description
from weightsmith.model.gguf.cache import FLOAT_CACHE, SequenceMemory
from weightsmith.model.gguf.drafting import MTP, NO_DRAFT
from weightsmith.model.gguf.server_memory import ServerMemory
from weightsmith.records.engine_options import EngineOptions
from weightsmith.records.images import ImageName
from weightsmith.records.scores import verdict_role
from weightsmith.targets.format import Target

REFERENCE, BUILTIN_REFERENCE, LIKELIEST_REFERENCE = "reference", "builtin/reference", "likeliest/reference"


class Place(Enum):
    """Where the engine meets its GPU."""

    HERE = "here"
    NODE = "node"
    DEFERRED = "deferred"
    NOWHERE = "nowhere"


@dataclass(frozen=True)
class PlannedEngine:
    builder: Builder
    precision: str
    device: Device | None
    place: Place
    image: ImageName | None
    """None where only its device can build it."""
    notes: list[str]
    reference: str = REFERENCE
    """The part that its quality is measured against."""
    size: str = ""
    """The one in its target's name."""
    is_cross_compiled: bool = False
    """Whether its programs are compiled on a PC: in this run, or in the one that wrote its hand-off."""

    @property
    def portable(self) -> Target:
        """The artifact that the engine is built from."""
        return self.builder.portable(self.precision, self.size)

    @property
    def is_run(self) -> bool:
        """Whether this run has a device on which to check the engine."""
        return self.place in (Place.HERE, Place.NODE)

    @property
    def runs_on_gpu(self) -> bool:
        """Whether it needs a GPU to run, as it does unless its device is `cpu`."""
        return not (self.device and self.device.is_cpu)

    @property
    def builds_on_gpu(self) -> bool:
        """Whether its build needs the GPU too."""
        return self.builder.needs_gpu and self.runs_on_gpu and self.is_run

    def parts(self, evaluated: bool, exams: Sequence[str]) -> dict[str, str]:
        """Returns the manifests of the portable stage that the engine's steps need, by their roles."""
        parts = {"checkpoint": "checkpoint", "artifact": f"{self.portable.name}/artifact"}
        if evaluated:
            own = ["verdict", "measured", "expectation", *map(verdict_role, exams)]
            parts |= {"source_verdict": "source_verdict", "reference": self.reference}
            own += ["known"] if self.builder is LLAMACPP else []
            parts |= {role: f"{self.portable.name}/{role}" for role in own}
        return parts | ({"programs": CROSS_PROGRAMS} if self.is_cross_compiled else {})


def locate(target: EngineTarget, options: EngineOptions, site: Site, *, handed: bool) -> tuple[Device | None, Place]:
    """Needs no source, so a missing GPU shows before any download."""
    builder, declared = target.builder, parse_device(options.device) if options.device else None
    needs_gpu = builder is None or builder.needs_gpu
    if declared and declared.is_cpu:
        is_elsewhere = site.profile == JETSON and not handed and not machine.is_jetson()
        return declared, Place.NODE if site.profile == CLUSTER else Place.DEFERRED if is_elsewhere else Place.HERE
    if site.profile == CLUSTER:
        if declared is None and needs_gpu:
            raise UserError(
                f"{target.name} needs to know the cluster's GPU. Name it in {OPTION}, such as h100 or sm86-24gb."
            )
        if declared is None:
            return None, Place.NOWHERE
        return declared, Place.DEFERRED if declared.jetpack else Place.NODE
    found = site.gpu
    serving = found if found and (declared is None or found.can_stand_for(declared)) else None
    if not needs_gpu:
        serving = serving if serving and serving.sm in RTX_CAPABILITIES else None
        return declared or serving, Place.HERE if serving else Place.NOWHERE
    if site.profile == JETSON and not handed:
        if declared and not declared.jetpack:
            raise UserError(f"{OPTION} is {declared.name}, which is not a Jetson. Name one, or use another profile.")
        if not (serving and serving.jetpack):
            return declared or parse_device(SMALLEST_COMMON_JETSON), Place.DEFERRED
    if serving is None and builder is LLAMACPP and not handed and can_cross_compile(declared, options):
        return declared, Place.NOWHERE
    if serving is None:
        remedy = (
            "Finish the hand-off on its device."
            if handed
            else "Use `--profile jetson` to prepare it for a Jetson, `--profile slurm` on a cluster, or engine-rtx-*, "
            f"which builds without a GPU. llama.cpp also runs without one: set {OPTION} to cpu."
        )
        raise UserError(
            f"{target.name} needs {declared or 'an NVIDIA GPU'}, and this machine has {found or 'none'}. {remedy}"
        )
    return declared or serving, Place.HERE


def plan_engine(
    target: EngineTarget, survey: Survey, options: ModelOptions, site: Site, handed: Builder | None
) -> PlannedEngine:
    """Chooses an engine's device, builder and image, and refuses one that can't be built or would not fit.

    `handed` is the builder that a hand-off was made for.
    """
    own, builder = options.engine, target.builder
    device, place = locate(target, own, site, handed=bool(handed))
    notes, spec = [], survey.spec
    if survey.embeds:
        raise UserError(
            "An engine generates text, and this is an embedding model or reranker. Ask for gguf-*, which can be served."
        )
    needs_vision = survey.has_vision and not options.normalize.text_only

    def refuse(candidate: Builder) -> None:
        if device:
            builders.refuse_device(candidate, device, has_own_image=bool(own.image))
        _refuse_options_of_llamacpp(candidate, own)
        kind = candidate.own_precision(target.precision)
        format_options = options.of(candidate.portables[kind].format)
        builders.refuse_model(candidate, kind, spec, format_options, needs_vision=needs_vision)

    if handed and not builder:
        builder, notes = handed, [f"The hand-off was made for {handed.title}."]
    elif not builder:
        assert device is not None
        # Meta's format holds nothing but Llama.
        known = bool(spec) or survey.layouts["source"].kind == "meta"
        builder, reason = builders.pick(
            target.precision, device, refuse, knows_model=known, has_own_image=bool(own.image)
        )
        notes = [reason]
    refuse(builder)
    precision = builder.own_precision(target.precision)
    # vLLM takes architectures whose sizes show only in their files.
    is_sized = builder is not VLLM_BUILDER or (spec and model_shape(spec))
    if is_sized and (shape := _least_shape(survey, builder.portables[precision])):
        room = nominal_room(device, own)
        if place is Place.HERE and device and device.jetpack and not own.memory_gb:
            room = Room(room.run, room.run + machine.free_disk_swap())
        refuse_too_large(size_engine(shape, builder, precision, device, own), room, device)
    if place is Place.DEFERRED and not own.device:
        notes.append(f"{OPTION} names no board, so {SMALLEST_COMMON_JETSON} is assumed.")
    is_cross = builder is LLAMACPP and place in (Place.DEFERRED, Place.NOWHERE) and can_cross_compile(device, own)
    image = cross_image(device) if device and is_cross else _image(builder, device, place, own, site, spec)
    reference = LIKELIEST_REFERENCE if place is Place.DEFERRED else REFERENCE
    return PlannedEngine(builder, precision, device, place, image, notes, reference, target.size, is_cross)


def _refuse_options_of_llamacpp(builder: Builder, options: EngineOptions) -> None:
    usable_drafts = (None, NO_DRAFT, MTP) if builder is VLLM_BUILDER else (None, NO_DRAFT)
    asked = {"draft": options.draft not in usable_drafts, "kv_cache": options.kv_cache not in (None, FLOAT_CACHE)}
    if builder is not LLAMACPP and (name := next((name for name, is_set in asked.items() if is_set), None)):
        raise UserError(f"{builder.title} has no use for this options.engine.{name}. {builders.TAKE_LLAMACPP}")


def _least_shape(survey: Survey, portable: Target) -> Description | GgufShape | None:
    """Where the config's sizes are not understood, only the source's size tells, and that is taken for float32."""
    if survey.spec is None or model_shape(survey.spec):
        return survey.spec
    parameters = survey.inputs["source"].size // 4
    beside = ServerMemory(SequenceMemory())
    return GgufShape(parameters * portable.traits.bits / 8, parameters, beside, survey.spec.context or 1 << 30)


def _image(
    builder: Builder, device: Device | None, place: Place, options: EngineOptions, site: Site, spec: Description | None
) -> ImageName | None:
    if device is None or not builder.needs_gpu:
        return builder.name
    if device.is_cpu and not options.image:
        return None if place is Place.DEFERRED else CPU
    definition = vendor_definition(builder.name, builder.title, device, options)
    if spec:
        refuse_unfit_model(definition, spec)
    if place is Place.HERE and site.gpu:
        refuse_unfit_machine(definition, site.gpu)
    return None if place is Place.DEFERRED else vendor_image(definition, online=site.online)

"""Chooses an engine's limits for a device, and refuses an engine that does not fit."""

from collections.abc import Iterator
from dataclasses import replace

from weightsmith.base.devices import GIB, Device, bytes_to_leave
from weightsmith.base.errors import UserError
from weightsmith.engines.builders import LLAMACPP, VLLM_BUILDER, Builder, EngineTarget
from weightsmith.engines.footprints import GgufShape, GgufSizing, Limits, Room, Sizing, VendorSizing, VllmSizing
from weightsmith.engines.shapes import ModelShape, model_shape
from weightsmith.model.description import Description
from weightsmith.model.gguf.cache import FLOAT_CACHE
from weightsmith.model.gguf.drafting import MTP
from weightsmith.model.spec import Spec
from weightsmith.records.engine_options import EngineOptions

SHORTEST_DEFAULT_CONTEXT = 512


def size_engine(
    model: Description | GgufShape,
    builder: Builder,
    precision: str,
    device: Device | None,
    options: EngineOptions,
    file_bytes: int | None = None,
) -> Sizing:
    """Returns an engine's limits and needs. They are in its key, so they go by the device as it is sold."""
    shape = model if isinstance(model, GgufShape) else model_shape(model, roughly=bool(file_bytes))
    assert shape is not None, "A model of unknown sizes is sized by its GGUF."
    longest = builder.portables[precision].format.longest_context(model) if isinstance(model, Spec) else shape.context
    if options.context and options.context > longest:
        limit = f"the model's is {longest}"
        if longest < shape.context:
            limit = f"{builder.title} computes this model as its source does only up to {longest} tokens"
        raise UserError(f"options.engine.context is {options.context}, and {limit}. Lower it.")
    memory_gb = options.memory_gb or (device.memory_gb if device else 8)
    usual = 2048 if memory_gb <= 8 else 4096 if memory_gb <= 32 else 8192
    if isinstance(shape, GgufShape) and shape.short_context:
        usual = min(usual, shape.short_context)
    context = options.context or min(max(usual, (options.prompt or 0) + 1), longest)
    if options.prompt and options.prompt >= context:
        raise UserError(f"options.engine.prompt is {options.prompt}, and the context has {context} tokens. Lower it.")
    has_room_for_batches = (
        memory_gb >= 40 and device and device.sm and not device.jetpack and not builder.builds_portable_graph
    )
    batch = options.batch or (4 if has_room_for_batches else 1)
    wanted = _sizing(shape, builder, precision, Limits(batch, context, options.prompt or context // 2))
    wanted = replace(wanted, shares_memory=bool(device and device.shares_memory))
    if isinstance(wanted, GgufSizing):
        wanted = replace(wanted, kv_cache=options.kv_cache or FLOAT_CACHE)
    if isinstance(wanted, VllmSizing):
        wanted = replace(wanted, file_bytes=file_bytes, drafts_itself=options.draft == MTP)
    if options.context or options.prompt:
        return wanted
    room = nominal_room(device, options)
    fitting = (each for each in _shortened(wanted) if each.run_bytes <= room.run and not each.has_oversized_tensor)
    return next(fitting, wanted)


def _sizing(shape: ModelShape | GgufShape, builder: Builder, precision: str, limits: Limits) -> Sizing:
    if isinstance(shape, GgufShape):
        return GgufSizing(builder, precision, limits, shape)
    if builder is LLAMACPP:
        bits = builder.portables[precision].traits.bits
        return GgufSizing(builder, precision, limits, GgufShape.of_model(shape, bits))
    return (VllmSizing if builder is VLLM_BUILDER else VendorSizing)(builder, precision, limits, shape)


def nominal_room(device: Device | None, options: EngineOptions) -> Room:
    """Returns the memory that an engine may take on the device as it is sold, less what is to be left."""
    usable = options.memory_gb * GIB if options.memory_gb else device.usable_bytes if device else float("inf")
    return Room(max(usable - bytes_to_leave(options.leave), 0), is_shared=bool(bytes_to_leave(options.leave)))


def refuse_too_large(sizing: Sizing, room: Room, device: Device | None) -> None:
    """Raises where the engine does not fit, and proposes limits or a precision that would."""
    if device and device.is_on_jetpack_6 and sizing.has_oversized_tensor:
        raise UserError(
            "With these limits the engine has a tensor of 2^31 elements or more, which JetPack 6's TensorRT can't "
            "hold. Lower options.engine.prompt or options.engine.batch."
        )
    if sizing.fits(room):
        return
    runs = sizing.run_bytes <= room.run
    verb, needed, there = ("build", sizing.build_bytes, room.build) if runs else ("run", sizing.run_bytes, room.run)
    remedies = list(_what_fits(sizing, room))
    if room.is_lessened:
        remedies.insert(0, "close other programs, such as the desktop")
    if room.is_shared and not runs:
        remedies.append("lower options.engine.leave")
    if runs:
        remedies.append("add a swap file on a disk")
    raise UserError(
        f"This engine needs about {needed / 1e9:.1f} GB to {verb}, and {device or 'the GPU'} has {there / 1e9:.1f} GB "
        f"for that. To make it fit, {', or '.join(remedies) or 'take a smaller model or a larger device'}. "
        "options.engine.memory_gb overrides the device's assumed memory."
    )


def _shortened(sizing: Sizing) -> Iterator[Sizing]:
    yield sizing
    context = sizing.limits.context
    while (context := context // 2) >= SHORTEST_DEFAULT_CONTEXT:
        yield replace(sizing, limits=Limits(sizing.limits.batch, context, min(sizing.limits.prompt, context // 2)))


def _what_fits(sizing: Sizing, room: Room) -> Iterator[str]:
    """For each builder that has one, the first precision that fits. Also this very engine with lower limits."""
    proposed = set()
    for other in (sizing, *sizing.smaller()):
        candidates = [other, *_shortened(replace(other, limits=replace(other.limits, batch=1)))]
        found = next((each for each in candidates if each.fits(room) and not each.has_oversized_tensor), None)
        if not found or other.builder.name in proposed:
            continue
        changed = {name: value for name, value in vars(found.limits).items() if value != getattr(sizing.limits, name)}
        changes = [f"set options.engine.{name} to {value}" for name, value in changed.items()]
        if other is not sizing:
            proposed.add(other.builder.name)
            changes.insert(0, f"ask for {EngineTarget(other.precision, other.builder).name}")
        yield " and ".join(changes)

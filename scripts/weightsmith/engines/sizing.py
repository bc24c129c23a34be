"""How large an engine's inputs may be, and how much memory it takes to build and to run."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from weightsmith.engines.builders import Builder, EngineTarget
from weightsmith.engines.devices import GIB, Device
from weightsmith.engines.options import EngineOptions
from weightsmith.errors import UserError
from weightsmith.model.spec import Spec

# With their scales, and the matrices that int4 keeps in 8 bits.
BYTES_A_WEIGHT = {"fp32": 4, "fp16": 2, "bf16": 2, "int8": 1, "int4": 0.6}
SHORTEST_DEFAULT_CONTEXT = 512
# CUDA's context, the libraries and Python.
RUNTIME_BYTES = 0.8e9
# The slope of TensorRT for RTX's peak over its engine's size, which docs/performance.md gives.
TENSORRT_COPIES = 2.8
MLC_COMPILER_BYTES = 2e9
# Of one tensor, up to TensorRT 10.10.
MOST_ELEMENTS = 2**31 - 1


@dataclass(frozen=True)
class Limits:
    batch: int
    context: int
    prompt: int


@dataclass(frozen=True)
class Room:
    """In bytes. A build can go into swap, and an engine can't."""

    run: float
    build: float = float("inf")


@dataclass(frozen=True)
class Sizing:
    spec: Spec
    builder: Builder
    precision: str
    limits: Limits

    @property
    def run_bytes(self) -> float:
        spec, limits = self.spec, self.limits
        width = max(BYTES_A_WEIGHT[self.precision], 2)
        cache = 2 * spec.layers * spec.kv_heads * spec.head_dim * width * limits.context
        activations = limits.prompt * (spec.vocab_size * (4 + width) + spec.intermediate_size * 3 * width)
        if self.builder.builds_portable_graph:
            # The graph copies its cache in each step, and holds all attention scores at once.
            cache *= 2
            activations += 2 * 4 * spec.heads * limits.prompt * (limits.context + limits.prompt)
        return RUNTIME_BYTES + self._weight_bytes(self.precision) + limits.batch * (cache + activations)

    @property
    def build_bytes(self) -> float:
        weights = self._weight_bytes(self.precision)
        if self.builder.name == "mlc":
            return MLC_COMPILER_BYTES
        if self.builder.name == "trtllm":
            return RUNTIME_BYTES + self._weight_bytes("fp16") + weights
        return RUNTIME_BYTES + TENSORRT_COPIES * weights

    @property
    def has_oversized_tensor(self) -> bool:
        """The portable graph holds all of a prompt's attention scores, and all its logits, in one tensor each."""
        spec, limits = self.spec, self.limits
        widest = max(spec.heads * (limits.context + limits.prompt), spec.vocab_size)
        return self.builder.builds_portable_graph and limits.batch * limits.prompt * widest > MOST_ELEMENTS

    def fits(self, room: Room) -> bool:
        return self.run_bytes <= room.run and self.build_bytes <= room.build

    def _weight_bytes(self, precision: str) -> float:
        spec, each = self.spec, BYTES_A_WEIGHT[precision]
        table = spec.vocab_size * spec.hidden_size
        layers = spec.parameters - table * (1 if spec.tied else 2)
        if self.builder.name == "mlc":
            return spec.parameters * each
        # TensorRT keeps embedding and head apart, in floats, even where they are tied.
        return layers * each + 2 * table * max(each, 2)


def size_engine(spec: Spec, builder: Builder, precision: str, device: Device | None, options: EngineOptions) -> Sizing:
    """Depends on the device as sold and not on what is free now, since the limits are part of the key."""
    if options.context and options.context > spec.context:
        raise UserError(f"options.engine.context is {options.context}, and the model's is {spec.context}. Lower it.")
    memory_gb = options.memory_gb or (device.memory_gb if device else 8)
    usual = 2048 if memory_gb <= 8 else 4096 if memory_gb <= 32 else 8192
    context = options.context or min(max(usual, (options.prompt or 0) + 1), spec.context)
    if options.prompt and options.prompt >= context:
        raise UserError(f"options.engine.prompt is {options.prompt}, and the context has {context} tokens. Lower it.")
    has_room_for_batches = memory_gb >= 40 and device and not device.jetpack and not builder.builds_portable_graph
    batch = options.batch or (4 if has_room_for_batches else 1)
    wanted = Sizing(spec, builder, precision, Limits(batch, context, options.prompt or context // 2))
    if options.context or options.prompt:
        return wanted
    room = nominal_room(device, options)
    fitting = (each for each in _shortened(wanted) if each.run_bytes <= room.run and not each.has_oversized_tensor)
    return next(fitting, wanted)


def nominal_room(device: Device | None, options: EngineOptions) -> Room:
    if options.memory_gb:
        return Room(options.memory_gb * GIB)
    return Room(device.usable_bytes if device else float("inf"))


def refuse_too_large(sizing: Sizing, room: Room, device: Device | None) -> None:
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
    if runs:
        remedies.append("add a swap file on a disk")
    raise UserError(
        f"This engine needs about {needed / 1e9:.1f} GB to {verb}, and {device or 'the GPU'} has {there / 1e9:.1f} GB "
        f"for that. To make it fit, {', or '.join(remedies) or 'take a smaller model or a larger device'}. "
        "options.engine.memory_gb overrules what the device is taken to have."
    )


def _shortened(sizing: Sizing) -> Iterator[Sizing]:
    yield sizing
    context = sizing.limits.context
    while (context := context // 2) >= SHORTEST_DEFAULT_CONTEXT:
        yield replace(sizing, limits=Limits(sizing.limits.batch, context, min(sizing.limits.prompt, context // 2)))


def _what_fits(sizing: Sizing, room: Room) -> Iterator[str]:
    single = replace(sizing, limits=replace(sizing.limits, batch=1))
    for precision in sizing.builder.portables:
        if BYTES_A_WEIGHT[precision] < BYTES_A_WEIGHT[sizing.precision] or precision == sizing.precision:
            candidates = [replace(sizing, precision=precision), *_shortened(replace(single, precision=precision))]
            if found := next((each for each in candidates if each.fits(room) and not each.has_oversized_tensor), None):
                changed = {k: v for k, v in vars(found.limits).items() if v != getattr(sizing.limits, k)}
                changes = [f"set options.engine.{name} to {value}" for name, value in changed.items()]
                if precision != sizing.precision:
                    changes.insert(0, f"ask for {EngineTarget(precision, sizing.builder).name}")
                yield " and ".join(changes)

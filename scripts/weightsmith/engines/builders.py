"""What each builder takes and can do. Needs no numpy, so the host can plan with it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from weightsmith.base.devices import Device
from weightsmith.base.errors import UserError
from weightsmith.model.description import Description
from weightsmith.targets.format import StepCode, Target
from weightsmith.targets.formats import ARTIFACTS
from weightsmith.targets.gguf.format import GGUF
from weightsmith.targets.routes import has_native_writer, refuse_impossible
from weightsmith.targets.trtllm.format import TRTLLM
from weightsmith.targets.vllm.format import VLLM

PORTABLE_GRAPHS = {each: ARTIFACTS[f"onnx-portable-{each}"] for each in ("fp32", "fp16", "int8", "int4")}
RTX_CAPABILITIES = (75, 80, 86, 89, 120, 121)
FIRST_TRTLLM_CAPABILITY = 80
TAKE_LLAMACPP = "Ask for another builder, such as engine-llamacpp-q4_k_m."


@dataclass(frozen=True)
class Builder:
    name: str
    title: str
    portables: dict[str, Target]
    """The artifact that each precision is built from."""
    example: str | None = None
    """The file in examples/ that its results carry, where some or all of its images have no server."""
    needs_gpu: bool = True
    answers_tasks: bool = False
    """Whether the user's tasks are answered by its engines, and not by what those are built from."""
    own_precisions: dict[str, str] = field(default_factory=dict)
    """Where it has other names than `engine-<precision>` has."""

    def own_precision(self, precision: str) -> str:
        """Returns its own name for a precision of `engine-<precision>`, such as q8_0 for int8."""
        return self.own_precisions.get(precision, precision)

    def portable(self, precision: str, size: str = "") -> Target:
        """Returns the artifact that an engine of this precision, and of any size in its name, is built from."""
        return replace(self.portables[self.own_precision(precision)], size=size)

    @property
    def builds_portable_graph(self) -> bool:
        """Returns whether it builds from our ONNX graph of standard operators."""
        return self.portables is PORTABLE_GRAPHS

    @property
    def build_step(self) -> str:
        """Returns the stable name of the step that builds its engines."""
        return f"engines.{self.name}"

    @property
    def run_step(self) -> str:
        """Returns the stable name of the step that runs its engines for the gate."""
        return f"evaluate.engine.{self.name}"

    @property
    def steps(self) -> dict[str, StepCode]:
        """Returns the code of those two steps, by their names."""
        module = "engines.llamacpp.assemble" if self is LLAMACPP else f"engines.{self.name}"
        return {
            self.build_step: StepCode(module, bit_stable=False, uses_launcher=True),
            self.run_step: StepCode(f"evaluate.runtimes.engines.{self.name}", uses_launcher=True),
        }


LLAMACPP = Builder(
    "llamacpp",
    "llama.cpp",
    {kind: Target(GGUF, kind) for kind, traits in GGUF.kinds.items() if traits.offered},
    own_precisions={"fp32": "f32", "fp16": "f16", "bf16": "bf16", "int8": "q8_0", "int4": "q4_k_m"},
)
VLLM_BUILDER = Builder(
    "vllm",
    "vLLM",
    {kind: Target(VLLM, kind) for kind in VLLM.kinds},
    answers_tasks=True,
    own_precisions={"fp16": "bf16"},
)
BUILDERS = {
    builder.name: builder
    for builder in (
        LLAMACPP,
        VLLM_BUILDER,
        Builder("tensorrt", "TensorRT", PORTABLE_GRAPHS, "in_tensorrt.py"),
        Builder("rtx", "TensorRT for RTX", PORTABLE_GRAPHS, "in_tensorrt.py", needs_gpu=False),
        Builder("trtllm", "TensorRT-LLM", {kind: Target(TRTLLM, kind) for kind in TRTLLM.kinds}, "in_trtllm.py"),
        Builder(
            "edgellm",
            "TensorRT Edge-LLM",
            {kind: ARTIFACTS[f"edgellm-{kind}"] for kind in ("fp16", "int4")},
            "in_edgellm.py",
        ),
        Builder("mlc", "MLC LLM", {"fp16": ARTIFACTS["mlc-q0f16"], "int4": ARTIFACTS["mlc-q4f16_1"]}),
    )
}


@dataclass(frozen=True)
class EngineTarget:
    precision: str
    builder: Builder | None = None
    """None where the device is to pick one."""
    size: str = ""
    """That of the artifact that it is built from, where its name has one."""

    @property
    def name(self) -> str:
        """Returns the name that a user asks for, such as `engine-trtllm-int4`."""
        builder = self.builder.name if self.builder else ""
        return "-".join(filter(None, ["engine", builder, self.precision, self.size]))


ENGINE_TARGETS = {
    target.name: target
    for target in (
        *map(EngineTarget, LLAMACPP.own_precisions),
        *(EngineTarget(precision, builder) for builder in BUILDERS.values() for precision in builder.portables),
    )
}


def pick(
    precision: str, device: Device, refuse: Callable[[Builder], None], *, knows_model: bool, has_own_image: bool
) -> tuple[Builder, str]:
    """Returns a builder and why: NVIDIA's runtime for language models here, else llama.cpp, else plain TensorRT."""
    if device.is_cpu:
        return LLAMACPP, "llama.cpp is the one builder for a CPU."
    first = BUILDERS["edgellm" if (device.jetpack or "").startswith("7.") else "trtllm"]
    if precision not in first.portables:
        obstacle: str | None = f"It has no {precision}."
    elif not knows_model:
        obstacle = f"This source's family shows only once it is read; name engine-{first.name}-{precision} to try it."
    else:
        obstacle = _obstacle(first, refuse)
    if obstacle is None:
        return first, f"{first.title} is NVIDIA's runtime for language models on {device}."
    # The user's own image is one for NVIDIA's builders, and may have no compiler.
    others = [BUILDERS["tensorrt"], LLAMACPP] if has_own_image else [LLAMACPP, BUILDERS["tensorrt"]]
    able = (each for each in others if each.own_precision(precision) in each.portables and not _obstacle(each, refuse))
    builder = next(able, LLAMACPP)
    return builder, f"{builder.title} stands in for {first.title} on {device}. {obstacle}"


def _obstacle(builder: Builder, refuse: Callable[[Builder], None]) -> str | None:
    try:
        refuse(builder)
    except UserError as error:
        return str(error).partition(" Ask for another")[0]
    return None


def refuse_device(builder: Builder, device: Device, *, has_own_image: bool = False) -> None:
    """Raises where the builder can't build for this device. vLLM has builds for a CPU, but we name none."""
    if device.is_cpu and builder is not LLAMACPP and not (builder is VLLM_BUILDER and has_own_image):
        raise UserError(f"{builder.title} does not run on a CPU. Ask for engine-llamacpp-*, or name a GPU.")
    if builder.name == "rtx" and device.sm not in RTX_CAPABILITIES:
        raise UserError(
            f"TensorRT for RTX builds for the SM versions {RTX_CAPABILITIES}, and not for {device}. "
            "Ask for engine-tensorrt-*, or name another GPU in options.engine.device."
        )
    if builder.name == "trtllm" and device.sm < FIRST_TRTLLM_CAPABILITY:
        raise UserError(f"TensorRT-LLM needs SM {FIRST_TRTLLM_CAPABILITY} or later. Ask for another builder.")


def refuse_model(
    builder: Builder, precision: str, spec: Description | None, options: Any, *, needs_vision: bool = False
) -> None:
    """Raises where the builder can't take the model. `options` are those of the format that it builds from."""
    format_ = builder.portables[precision].format
    if builder is not LLAMACPP and spec and not has_native_writer(format_, spec):
        raise UserError(f"{builder.title} has no {spec.model_type}. {TAKE_LLAMACPP}")
    if builder not in (LLAMACPP, VLLM_BUILDER) and needs_vision:
        raise UserError(
            f"{builder.title} would lose the vision part. {TAKE_LLAMACPP} Or set options.normalize.text_only."
        )
    if builder.name == "trtllm" and options.tensor_parallel > 1:
        raise UserError("An engine is for one GPU, and options.trtllm.tensor_parallel is above 1.")
    if spec:
        refuse_impossible(builder.portables[precision], spec, options, needs_vision=needs_vision)

"""The ONNX targets, and which models they hold. Needs no numpy, so the host can plan with it."""

from fnmatch import fnmatchcase

from weightsmith.errors import UserError, suggestion
from weightsmith.jsonfiles import Json
from weightsmith.model.spec import Spec
from weightsmith.targets.refusals import inexpressible

PORTABLE = "portable-"
PRECISIONS = ("fp32", "fp16", "int8", "int4")
KINDS = (*PRECISIONS, *(PORTABLE + precision for precision in PRECISIONS))
# GroupQueryAttention rotates in steps of this many dimensions.
ROTARY_STEP = 16


def step_params(kind: str, options: Json) -> Json:
    """Only the options that bear on this kind, so that the others change no key."""
    bearing = ([] if kind.startswith(PORTABLE) else ["provider"]) + (
        ["block_size", "keep_8bit"] * kind.endswith("int4")
    )
    return {"kind": kind} | {key: options[key] for key in bearing if key in options}


def matches(module: str, pattern: str) -> bool:
    return fnmatchcase(f".{module}", f"*.{pattern}")


def refuse_for_upstream(params: Json) -> None:
    if "keep_8bit" in params:
        raise UserError("options.onnx.keep_8bit is only for the native converter. Remove it.")


def refuse_inexpressible(spec: Spec, params: Json) -> None:
    if spec.rope.kind == "dynamic":
        raise inexpressible("An ONNX graph with a table of frequencies", "dynamic rope scaling", spec)
    if not params["kind"].startswith(PORTABLE) and (spec.head_dim % ROTARY_STEP or spec.rope.width % ROTARY_STEP):
        raise inexpressible("ONNX Runtime's attention", f"heads that are no multiple of {ROTARY_STEP}", spec)
    if (params["kind"], params.get("provider")) == ("fp32", "cuda"):
        raise UserError("ONNX Runtime's attention has no float32 on CUDA. Ask for onnx-fp16, or the provider cpu.")
    modules = ["lm_head", *(name.rpartition(".")[0] for name, shape in spec.unfused().shapes().items() if shape[1:])]
    for pattern in params.get("keep_8bit", ()):
        if not any(matches(module, pattern) for module in modules):
            hint = suggestion(pattern, {module.rpartition(".")[2] for module in modules})
            raise UserError(f"options.onnx.keep_8bit: `{pattern}` matches no matrix. {hint}")

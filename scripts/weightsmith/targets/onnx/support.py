"""Which models the ONNX graphs hold. Needs no numpy, so the host can plan with it."""

from pathlib import Path

from weightsmith.base.errors import UserError, suggestion
from weightsmith.model.description import Description, is_mxfp4
from weightsmith.model.grid import matches
from weightsmith.model.spec import Spec
from weightsmith.model.tables import by_model_type
from weightsmith.targets.onnx.options import PORTABLE, OnnxOptions, step_params
from weightsmith.targets.refusals import inexpressible

UPSTREAM_CONVERTER = "the builder of ONNX Runtime GenAI 0.18"
# A weight as it is loaded, and in the float32 that the gate needs.
BUILDER_BYTES = 6
# How the names end of the builder's matrices, and of those that its float32 graph for the gate keeps in 16 bits.
MATRIX_ENDING, STORED_ENDING = ".MatMul.weight", ".stored"
# The graph is written for these layouts. A family with another part in its layers must not get it unnoticed.
FAMILIES = by_model_type(Path(__file__).with_suffix(".jsonl"))
# GroupQueryAttention rotates in steps of this many dimensions.
ROTARY_STEP = 16


def builders_fault(spec: Description) -> str | None:
    """Returns what is wrong with the builder for this model, if it is one that it claims and gets wrong."""
    text = spec.config.get("text_config") or spec.config
    kind, rope = str(text.get("model_type", spec.model_type)), text.get("rope_parameters") or {}
    is_scaled = text.get("rope_scaling") or rope.get("full_attention", {}).get("factor")
    faults = {
        "it can't read this config": kind.startswith(("gemma4", "smollm3")),
        "it can't read MXFP4 weights": is_mxfp4(spec.config),
        "it fails on this architecture, or its graph does on a CPU": kind.startswith("qwen3_5"),
        "its logits are not the model's": kind == "ministral3" or (kind.startswith("gemma3") and is_scaled),
    }
    return next((fault for fault, applies in faults.items() if applies), None)


def refuse_for_upstream(kind: str, options: OnnxOptions) -> None:
    """Raises for an option that only our own writer has."""
    if "keep_8bit" in step_params(kind, options):
        raise UserError("options.onnx.keep_8bit is only for the native converter. Remove it.")


def refuse_inexpressible(spec: Spec, kind: str, options: OnnxOptions) -> None:
    """Raises where our graph can't hold this model, or the options do not fit it."""
    if spec.model_type not in FAMILIES:
        raise UserError(
            f"config.json: Weightsmith writes no ONNX graph for a {spec.model_type} model. "
            "Set `options.onnx.converter: upstream`, or ask for another target."
        )
    if spec.rope.kind == "dynamic":
        raise inexpressible("An ONNX graph with a table of frequencies", "dynamic rope scaling", spec)
    if not kind.startswith(PORTABLE) and (spec.head_dim % ROTARY_STEP or spec.rope.width % ROTARY_STEP):
        raise inexpressible("ONNX Runtime's attention", f"heads that are not a multiple of {ROTARY_STEP}", spec)
    if (kind, options.provider) == ("fp32", "cuda"):
        raise UserError("ONNX Runtime's attention has no float32 on CUDA. Ask for onnx-fp16, or the provider cpu.")
    modules = ["lm_head", *(name.rpartition(".")[0] for name, shape in spec.unfused().shapes().items() if shape[1:])]
    for pattern in step_params(kind, options).get("keep_8bit", ()):
        if not any(matches(module, pattern) for module in modules):
            hint = suggestion(pattern, {module.rpartition(".")[2] for module in modules})
            raise UserError(f"options.onnx.keep_8bit: `{pattern}` matches no matrix. {hint}")

"""options.onnx. Needs no numpy, so the host can plan with it."""

from dataclasses import dataclass, replace
from typing import Literal

from weightsmith.base.jsonfiles import Json
from weightsmith.model.grid import Grid
from weightsmith.records.options import Route, option, stated

PORTABLE = "portable-"
# By measurement; docs/performance.md has the alternatives.
KEPT_IN_8_BITS = ("embed_tokens", "lm_head", "k_proj", "v_proj")
BLOCK_SIZE = 32
# TensorRT's kernels take blocks of 64 or 128.
PORTABLE_BLOCK_SIZE = 64


@dataclass(frozen=True)
class OnnxOptions:
    converter: Route | None = option("Whose converter writes this format.")
    provider: Literal["cpu", "cuda"] = option("Where ONNX Runtime GenAI will run the folder.", "cpu")
    block_size: int | None = option("How many 4-bit weights share a scale.", enum=[16, 32, 64, 128, 256])
    keep_8bit: list[str] | None = option(
        "Write a list of the matrices that int4 keeps in 8 bits, such as [lm_head, layers.0.*]."
    )


def with_defaults(kind: str, options: OnnxOptions, route: Route) -> OnnxOptions:
    """Returns the options with the route, the block size and the matrices in 8 bits filled in."""
    usual_block_size = PORTABLE_BLOCK_SIZE if kind.startswith(PORTABLE) else BLOCK_SIZE
    options = replace(options, converter=route, block_size=options.block_size or usual_block_size)
    if route == "native" and options.keep_8bit is None:
        return replace(options, keep_8bit=list(KEPT_IN_8_BITS))
    return options


def computes_in_float32(kind: str, options: OnnxOptions) -> bool:
    """Tells whether our graph has float32 activations, and not float16."""
    return kind.endswith("fp32") or (kind in ("int4", "int8") and options.provider == "cpu")


def builders_grid(kind: str, options: OnnxOptions) -> Grid | None:
    """Returns the grid of the matrices that GenAI's builder quantises, which has no zero points."""
    if not (bits := {"int4": 4, "int8": 8}.get(kind)):
        return None
    scale_type = "float32" if options.provider == "cpu" else "float16"
    return Grid(options.block_size or BLOCK_SIZE, scale_type, bits, zero=2 ** (bits - 1), signed_scales=True)


def step_params(kind: str, options: OnnxOptions) -> Json:
    """Returns those of the options that bear on this kind's bytes."""
    params = {} if kind.startswith(PORTABLE) else stated(options, "provider")
    if kind.endswith("int4"):
        params |= stated(options, "block_size", "keep_8bit")
    return params

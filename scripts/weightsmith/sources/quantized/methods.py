"""Which method a checkpoint was quantised with, and the refusal of those that we can't undo. Runs on the host too."""

from collections.abc import Iterable
from dataclasses import dataclass

from weightsmith.errors import UserError
from weightsmith.jsonfiles import Json
from weightsmith.model.config import CONFIG
from weightsmith.model.fields import Fields
from weightsmith.model.foreign import is_mxfp4

FP8, GPTQ, AWQ, COMPRESSED, MLX = "FP8", "GPTQ", "AWQ", "compressed-tensors", "MLX"
BITSANDBYTES = "bitsandbytes"
MLX_KEY = "quantization"
FP8_WORDS = ("fp8", "fbgemm_fp8")
COMPRESSED_FORMATS = (
    *("float-quantized", "naive-quantized", "int-quantized"),
    *("pack-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized"),
)
# A rotation at any other place is applied while the model runs.
FUSED_TRANSFORMS = ("weight_input", "weight_output")
# The first that is there decides.
TELLTALE_PARTS = {
    **dict.fromkeys(("SCB", "absmax", "quant_state"), BITSANDBYTES),
    "weight_packed": COMPRESSED,
    "qweight": f"{AWQ} or {GPTQ}",
    "scales": MLX,
}
REMEDIES = {
    BITSANDBYTES: "Use the float model that it was made from, or save one after transformers' `model.dequantize()`.",
    MLX: "Save it in floats with `mlx_lm.convert --dequantize`, and name that folder.",
}


@dataclass(frozen=True)
class Quantization:
    method: str | None
    settings: Fields


def read_quantization(config: Json) -> Quantization:
    top = Fields(config, CONFIG)
    settings = top.section("quantization_config")
    if not settings.has("quant_method") and isinstance(config.get(MLX_KEY), dict) and "bits" in config[MLX_KEY]:
        return _mlx(top.section(MLX_KEY))
    if not settings.values or is_mxfp4(config):
        return Quantization(None, settings)
    method = settings.text("quant_method", _implied_method(settings)).lower()
    stated_format = str(settings.values.get("format")).lower()
    if method in FP8_WORDS or str(settings.values.get("quant_algo")).lower() in FP8_WORDS:
        return Quantization(FP8, settings)
    if method == COMPRESSED or stated_format in COMPRESSED_FORMATS:
        return _compressed(settings)
    if method == "gptq":
        _require(GPTQ, gptq_layout(settings), ("gptq", "gptq_v2"))
        return Quantization(GPTQ, settings)
    if method == "awq":
        _require(AWQ, settings.text("version", settings.text("format", "gemm")).lower(), ("gemm",))
        return Quantization(AWQ, settings)
    raise _refusal(f"{CONFIG}: the weights are", method)


def gptq_layout(settings: Fields) -> str:
    if settings.flag("is_marlin_format", False):
        return "marlin"
    return settings.text("checkpoint_format", settings.text("format", "gptq")).lower()


def compressed_groups(settings: Fields) -> list[Fields]:
    groups = settings.section("config_groups")
    return [groups.section(name) for name in groups.values]


def _implied_method(settings: Fields) -> str:
    if any("load_in_" in key for key in settings.values):
        return BITSANDBYTES
    return "gptq" if "desc_act" in settings.values else "an unnamed method"


def _mlx(settings: Fields) -> Quantization:
    for each in (settings, *(settings.section(key) for key, own in settings.values.items() if isinstance(own, dict))):
        _require(MLX, each.text("mode", "affine"), ("affine",))
    return Quantization(MLX, settings)


def _compressed(settings: Fields) -> Quantization:
    shared = settings.text("format", "dense")
    for layout in [group.text("format", shared) for group in compressed_groups(settings)] or [shared]:
        _require(COMPRESSED, layout, COMPRESSED_FORMATS)
    _require(COMPRESSED, settings.section("sparsity_config").text("format", "dense"), ("dense",))
    for scheme in compressed_groups(settings.section("transform_config")):
        uses = scheme.values.get("apply")
        if not isinstance(uses, list) or any(
            not isinstance(use, dict) or use.get("location") not in FUSED_TRANSFORMS for use in uses
        ):
            raise _refusal(
                f"{CONFIG}: the weights are", COMPRESSED, " and rotations that are applied as the model runs"
            )
    return Quantization(COMPRESSED, settings)


def _require(method: str, layout: str, known: tuple[str, ...]) -> None:
    if layout not in known:
        raise _refusal(f"{CONFIG}: the weights are", method, f" in the layout `{layout}`")


def refuse_packed(names: Iterable[str]) -> None:
    """Takes the tensors that are left once the stated method is undone."""
    parts = {part: name for name in names for part in name.split(".")}
    for part, method in TELLTALE_PARTS.items():
        if part in parts:
            unstated = "" if method == BITSANDBYTES else f" in a way that {CONFIG} does not describe"
            raise _refusal(f"{parts[part]} shows that the weights are", method, unstated)


def _refusal(subject: str, method: str, detail: str = "") -> UserError:
    remedy = REMEDIES.get(method, "Use the float model that it was made from.")
    return UserError(f"{subject} quantised with {method}{detail}, which is not supported. {remedy}")

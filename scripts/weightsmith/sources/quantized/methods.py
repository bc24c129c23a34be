"""What a config says of its weights' quantisation, and the refusal of what we can't undo. Runs on the host too."""

from collections.abc import Iterable
from dataclasses import dataclass

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.model.description import is_mxfp4
from weightsmith.model.fields import Fields
from weightsmith.model.names import CONFIG

FP8, GPTQ, AWQ, COMPRESSED, MLX = "FP8", "GPTQ", "AWQ", "compressed-tensors", "MLX"
BITSANDBYTES, MODEL_OPTIMIZER = "bitsandbytes", "Model Optimizer"
# These change only how weights are stored, so floats under such a config are the model. Others, such as BitNet, round
# or rotate floats as the model runs.
ONLY_STORING = (
    *(BITSANDBYTES, GPTQ, AWQ, COMPRESSED, MLX),
    *("hqq", "eetq", "quanto", "torchao", "aqlm", "exl2", "exl3", "mxfp4", "nvfp4"),
)
USE_THE_FLOAT_MODEL = "Use the float model that it was made from."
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
    "svdquant_lora_a": "SVDQuant",
}
REMEDIES = {
    BITSANDBYTES: "Use the float model that it was made from, or save one after transformers' `model.dequantize()`.",
    MLX: "Save it in floats with `mlx_lm.convert --dequantize`, and name that folder.",
}


@dataclass(frozen=True)
class Quantization:
    method: str | None
    settings: Fields
    refusal: UserError | None = None
    """For a method or a layout that is not read. It holds unless the tensors show that the config is wrong."""

    @property
    def only_stores(self) -> bool:
        """Returns whether the method only packs weights, so that float tensors prove the config stale."""
        return self.method in ONLY_STORING


def read_quantization(config: Json) -> Quantization:
    """Returns the method that a config states, with its refusal if that can't be undone."""
    top = Fields(config, CONFIG)
    settings = top.section("quantization_config")
    if not settings.has("quant_method") and isinstance(config.get(MLX_KEY), dict) and "bits" in config[MLX_KEY]:
        return _mlx(top.section(MLX_KEY))
    if not settings.values or is_mxfp4(config):
        return Quantization(None, settings)
    method = settings.text("quant_method", _implied_method(settings)).lower()
    stated_format = str(settings.values.get("format")).lower()
    if method.startswith("modelopt") or "quant_algo" in settings.values or "producer" in settings.values:
        return Quantization(MODEL_OPTIMIZER, settings)
    if method in FP8_WORDS:
        return Quantization(FP8, settings)
    if method == COMPRESSED or stated_format in COMPRESSED_FORMATS:
        return _compressed(settings)
    if method == "gptq":
        return _in_layouts(GPTQ, settings, [gptq_layout(settings)], ("gptq", "gptq_v2"))
    if method == "awq":
        layout = settings.text("version", settings.text("format", "gemm")).lower()
        return _in_layouts(AWQ, settings, [layout], ("gemm",))
    return Quantization(method, settings, _refusal(f"{CONFIG}: the weights are", method))


def gptq_layout(settings: Fields) -> str:
    """Returns the name of a GPTQ checkpoint's layout, under whichever key its tool has stated it."""
    if settings.flag("is_marlin_format", False):
        return "marlin"
    return settings.text("checkpoint_format", settings.text("format", "gptq")).lower()


def compressed_groups(settings: Fields) -> list[Fields]:
    """Returns the settings of each group of modules that compressed-tensors has quantised alike."""
    groups = settings.section("config_groups")
    return [groups.section(name) for name in groups.values]


def _implied_method(settings: Fields) -> str:
    if any("load_in_" in key for key in settings.values):
        return BITSANDBYTES
    return "gptq" if "desc_act" in settings.values else "an unnamed method"


def _mlx(settings: Fields) -> Quantization:
    own = [settings.section(key) for key, value in settings.values.items() if isinstance(value, dict)]
    return _in_layouts(MLX, settings, [each.text("mode", "affine") for each in (settings, *own)], ("affine",))


def _compressed(settings: Fields) -> Quantization:
    """No tensor tells of a rotation at run time, so that is refused at once."""
    for scheme in compressed_groups(settings.section("transform_config")):
        uses = scheme.values.get("apply")
        if not isinstance(uses, list) or any(
            not isinstance(use, dict) or use.get("location") not in FUSED_TRANSFORMS for use in uses
        ):
            raise _refusal(
                f"{CONFIG}: the weights are", COMPRESSED, " and rotations that are applied as the model runs"
            )
    shared, sparsity = settings.text("format", "dense"), settings.section("sparsity_config").text("format", "dense")
    layouts = [group.text("format", shared) for group in compressed_groups(settings)] or [shared]
    return _in_layouts(COMPRESSED, settings, [*layouts, sparsity], (*COMPRESSED_FORMATS, "dense"))


def _in_layouts(method: str, settings: Fields, layouts: list[str], known: tuple[str, ...]) -> Quantization:
    if unknown := [layout for layout in layouts if layout not in known]:
        refusal = _refusal(f"{CONFIG}: the weights are", method, f" in the layout `{unknown[0]}`")
        return Quantization(method, settings, refusal)
    return Quantization(method, settings)


def refuse_packed(names: Iterable[str]) -> None:
    """Refuses the packed weights that are left once all that we can read is undone."""
    parts = {part: name for name in names for part in name.split(".")}
    for part, method in TELLTALE_PARTS.items():
        if part in parts:
            unstated = "" if method in (BITSANDBYTES, "SVDQuant") else f" in a way that {CONFIG} does not describe"
            raise _refusal(f"{parts[part]} shows that the weights are", method, unstated)


def _refusal(subject: str, method: str, detail: str = "") -> UserError:
    remedy = REMEDIES.get(method, USE_THE_FLOAT_MODEL)
    return UserError(f"{subject} quantised with {method}{detail}, which is not supported. {remedy}")

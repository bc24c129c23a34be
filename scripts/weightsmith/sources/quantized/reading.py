"""Undoes a checkpoint's quantisation. The tensors tell the method, and the config adds only what they can't."""

from collections.abc import Mapping

from weightsmith.model.names import CONFIG
from weightsmith.model.notes import Notes
from weightsmith.model.tensors import Tensor
from weightsmith.sources.quantized import awq, compressed, fp8, gptq, mlx, modelopt
from weightsmith.sources.quantized.codes import modules_with
from weightsmith.sources.quantized.methods import (
    AWQ,
    COMPRESSED,
    FP8,
    GPTQ,
    MLX,
    MODEL_OPTIMIZER,
    Quantization,
    refuse_packed,
)

READERS = {GPTQ: gptq.dequantize, AWQ: awq.dequantize, COMPRESSED: compressed.dequantize, MLX: mlx.dequantize}
RUNTIME_SCALES = (
    *(".input_scale", ".input_scale_ub", ".input_global_scale", ".input_zero_point", ".activation_scale"),
    *(".k_scale", ".v_scale", ".kv_scale", ".k_proj.k_bias", ".v_proj.v_bias"),
)


def dequantized(
    given: Mapping[str, Tensor], stated: Quantization, notes: Notes
) -> tuple[dict[str, Tensor], str | None]:
    """Returns the tensors as floats, and what they had been rounded to, if anything."""
    tensors = dict(given)
    modelopt.refuse_stacked_experts(tensors)
    rounded_to = modelopt.dequantize(tensors)
    method = _method_of(tensors, stated)
    if stated.refusal and not _contradict(tensors, [*rounded_to, *filter(None, [method])], stated):
        raise stated.refusal
    if method:
        READERS[method](tensors, stated.settings)
        rounded_to.append(modelopt.INT8 if (stated.method, method) == (MODEL_OPTIMIZER, COMPRESSED) else method)
        if stated.method not in (method, MODEL_OPTIMIZER):
            notes.inferred(f"By its tensors this is {method}, although {CONFIG} does not say so.")
    refuse_packed(tensors)
    if stated.method == MODEL_OPTIMIZER:
        modelopt.refuse_other_layouts(tensors)
    if fp8.fp8_names(tensors):
        rounded_to.append(FP8)
    if not rounded_to and stated.method:
        notes.repaired(f"{CONFIG} says that the weights are quantised with {stated.method}, but they are plain floats.")
    # A checkpoint may have quantised only its KV cache.
    if not rounded_to and not stated.method and not any(name.endswith(".k_proj.k_scale") for name in tensors):
        return tensors, None
    if unused := [name for name in tensors if name.endswith(RUNTIME_SCALES)]:
        notes.repaired("The scales for quantised activations and caches are left out, since no target uses them.")
    tensors = fp8.dequantized({name: t for name, t in tensors.items() if name not in unused}, stated.settings)
    modelopt.fold_input_scales(tensors)
    return tensors, ", ".join(rounded_to) or None


def _contradict(tensors: Mapping[str, Tensor], found: list[str], stated: Quantization) -> bool:
    """Whether the tensors show that they are not what the config says. `found` are the methods that they tell of."""
    if not stated.only_stores:
        # An unknown tool may use a known layout with another meaning. NVFP4 alone has just one.
        return modelopt.NVFP4 in found
    if found:
        return stated.method not in found
    return not any(tensor.dtype.kind in "iu" and len(tensor.shape) > 1 for tensor in tensors.values())


def _method_of(tensors: dict[str, Tensor], stated: Quantization) -> str | None:
    """Of those in `READERS`. None also where the tensors leave it open."""
    for module in modules_with("qweight", tensors):
        if module.has("scales") and module.has("qzeros"):
            # AWQ packs along the outputs, and GPTQ along the inputs.
            if tensors[f"{module.name}.qweight"].shape[-1] < tensors[f"{module.name}.scales"].shape[-1]:
                return AWQ
            if module.has("g_idx"):
                return GPTQ
        # Other tools keep their zeros in another way under GPTQ's names.
        return stated.method if stated.method in (GPTQ, AWQ) else None
    if compressed.packed_modules(tensors):
        return COMPRESSED
    # MLX's shapes tell only the product of its bits and its group size.
    return MLX if stated.method == MLX and modules_with("scales", tensors) else None

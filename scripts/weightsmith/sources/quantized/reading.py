"""Undoes a checkpoint's quantisation, whatever its method."""

from collections.abc import Mapping

from weightsmith.model.foreign import Foreign
from weightsmith.model.notes import Notes
from weightsmith.model.spec import Spec
from weightsmith.model.tensors import Tensor
from weightsmith.sources.quantized import awq, compressed, fp8, gptq, mlx
from weightsmith.sources.quantized.methods import AWQ, COMPRESSED, FP8, GPTQ, MLX, Quantization, refuse_packed

READERS = {GPTQ: gptq.dequantize, AWQ: awq.dequantize, COMPRESSED: compressed.dequantize, MLX: mlx.dequantize}
RUNTIME_SCALES = (
    *(".input_scale", ".input_scale_ub", ".input_global_scale", ".input_zero_point", ".activation_scale"),
    *(".k_scale", ".v_scale", ".kv_scale"),
)


def dequantized(
    given: Mapping[str, Tensor], stated: Quantization, spec: Spec | Foreign, notes: Notes
) -> tuple[dict[str, Tensor], str | None]:
    """Also returns what the weights had been rounded to, if anything."""
    tensors, method, rounded_to = dict(given), stated.method, []
    if method is None and any(name.endswith(".g_idx") for name in tensors):
        notes.inferred("The config names no quantisation. By its tensors this is GPTQ, in AutoGPTQ's layout.")
        method = GPTQ
    if method in READERS:
        READERS[method](tensors, stated.settings)
    if any(tensor is not given.get(name) for name, tensor in tensors.items()):
        rounded_to.append(str(method))
    refuse_packed(tensors)
    if fp8.fp8_names(tensors):
        rounded_to.append(FP8)
    if not rounded_to:
        return tensors, None
    if unused := [name for name in tensors if name.endswith(RUNTIME_SCALES)]:
        notes.repaired("The scales for quantised activations and caches are left out, since no target uses them.")
    if method == GPTQ and isinstance(spec, Spec):
        unused += _empty_biases(tensors, spec, notes)
    tensors = {name: tensor for name, tensor in tensors.items() if name not in unused}
    return fp8.dequantized(tensors, stated.settings), ", ".join(rounded_to)


def _empty_biases(tensors: Mapping[str, Tensor], spec: Spec, notes: Notes) -> list[str]:
    """AutoGPTQ once gave every layer a bias."""
    extra = [name for name in tensors.keys() - spec.shapes().keys() if name.endswith(".bias")]
    if empty := [name for name in extra if not tensors[name].whole().any()]:
        notes.repaired(f"{len(empty)} biases of zeros are left out, since the model has none there.")
    return empty

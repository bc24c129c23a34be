"""Decodes `W4A16_AWQ` as TensorRT-LLM's kernel computes with it."""

import numpy as np

from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.checks.tensors import CHECK
from weightsmith.model.tensors import F32, Array, Tensor
from weightsmith.records.verdict import CheckFailed

DEFAULT_GROUP = 128


def group_size(quantization: Json) -> int:
    """Returns how many weights share a scale, or 0 for a checkpoint of floats."""
    if quantization.get("quant_algo") != "W4A16_AWQ":
        return 0
    if quantization.get("has_zero_point") or not quantization.get("pre_quant_scale"):
        raise CheckFailed("hyperparameters", "The tensors need has_zero_point false, and pre_quant_scale true.")
    return int(quantization.get("group_size", DEFAULT_GROUP))


def dequantized(label: str, pairs: Tensor, scales: Tensor, input_scales: Tensor, group: int) -> Tensor:
    """Returns the matrix that the kernel multiplies by, with the scales of its inputs folded in."""
    outputs, inputs = 2 * pairs.shape[0], pairs.shape[1]
    if (scales.shape, input_scales.shape) != ((outputs, inputs / group), (inputs,)):
        raise CheckFailed(CHECK, f"The scales of {label} have the shapes {scales.shape} and {input_scales.shape}.")

    def read(start: int, stop: int) -> Array:
        both = pairs.read(start // 2, (stop + 1) // 2)
        # Shifts of signed bytes keep the sign.
        steps = np.stack([(both << 4) >> 4, both >> 4], axis=1).reshape(-1, inputs)[start % 2 :][: stop - start]
        factors = np.repeat(scales.read(start, stop).astype(F32), group, axis=1)
        values: Array = steps * factors * input_scales.whole().astype(F32)
        return values

    return Tensor((outputs, inputs), F32, read, pairs.origin)

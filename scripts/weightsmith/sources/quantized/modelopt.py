"""The packed layouts of NVIDIA's Model Optimizer: a `weight` of bytes, with two 4-bit codes in each.

Its FP8 and 8-bit integers are laid out as other tools' are.
"""

from dataclasses import replace

import ml_dtypes
import numpy as np

from weightsmith.base.errors import UserError
from weightsmith.model.tensors import F32, Array, Tensor
from weightsmith.sources.quantized import codes
from weightsmith.sources.quantized.codes import Module, as_factors, held, require_fit, unpacked
from weightsmith.sources.quantized.methods import USE_THE_FLOAT_MODEL

NVFP4, MXFP4, INT4, INT8 = "NVFP4", "MXFP4", "INT4", "INT8"


def dequantize(tensors: dict[str, Tensor]) -> list[str]:
    """Replaces each packed matrix in `tensors` by a lazy float weight, and returns the types that it found."""
    found = set()
    for module in codes.modules_with("weight_scale", tensors):
        packed = tensors.get(f"{module.name}.weight")
        if packed and packed.dtype == np.uint8:
            kind, tensors[f"{module.name}.weight"] = _weight(module)
            found.add(kind)
    return sorted(found)


def refuse_stacked_experts(tensors: dict[str, Tensor]) -> None:
    """Refuses experts that are quantised as one stack, and not each by itself."""
    if stacks := [tensor for name, tensor in tensors.items() if name.endswith("_proj_weight_scale")]:
        raise UserError(
            f"{stacks[0].origin} shows that the experts are quantised as one stack, which is not supported. "
            + USE_THE_FLOAT_MODEL
        )


def refuse_other_layouts(tensors: dict[str, Tensor]) -> None:
    """Refuses the integer weights that are left once all that we can read is undone."""
    if left := [t for name, t in tensors.items() if name.endswith(".weight") and t.dtype.kind in "iu"]:
        raise UserError(
            f"{left[0].origin} holds codes and has no `weight_scale`, a layout of Model Optimizer's that is not "
            f"supported. {USE_THE_FLOAT_MODEL}"
        )


def _weight(module: Module) -> tuple[str, Tensor]:
    packed, scales = module.take("weight"), module.take("weight_scale")
    if scales.shape[0] == 2 * packed.shape[0]:
        # Where it is there, it is only for kernels that compute in FP8.
        module.tensors.pop(f"{module.name}.weight_scale_2", None)
        return INT4, _integers(packed, scales)
    if scales.dtype == np.uint8 and not module.has("weight_scale_2"):
        return MXFP4, _fp4(packed, as_factors(scales))
    whole_scale = module.take("weight_scale_2", 1)
    require_fit(whole_scale, whole_scale.size == 1)

    def scale_rows(start: int, stop: int) -> Array:
        rows = scales.read(start, stop)
        # Some exporters store the FP8 scales as bytes.
        rows = rows.view(ml_dtypes.float8_e4m3fn) if rows.dtype == np.uint8 else rows
        values: Array = rows.astype(F32) * held(whole_scale).astype(F32)[0]
        return values

    return NVFP4, _fp4(packed, replace(scales, dtype=F32, read=scale_rows))


def _fp4(packed: Tensor, scales: Tensor) -> Tensor:
    """Packed along the inputs."""
    shape = (packed.shape[0], 2 * packed.shape[1])
    return _scaled(
        packed, shape, lambda start, stop: unpacked(packed.read(start, stop), 4).view(ml_dtypes.float4_e2m1fn), scales
    )


def _integers(packed: Tensor, scales: Tensor) -> Tensor:
    """Signed, and packed along the outputs."""

    def rows(start: int, stop: int) -> Array:
        pairs = packed.read(start // 2, (stop + 1) // 2)
        both = np.stack([pairs << 4, pairs], axis=1).reshape(-1, pairs.shape[1]).view(np.int8) >> 4
        wanted: Array = both[start % 2 :][: stop - start]
        return wanted

    return _scaled(packed, (2 * packed.shape[0], packed.shape[1]), rows, scales)


def _scaled(packed: Tensor, shape: tuple[int, int], rows: codes.Rows, scales: Tensor) -> Tensor:
    outputs, inputs = shape
    require_fit(scales, scales.shape[0] == outputs and inputs % scales.shape[1] == 0)
    return codes.scaled(packed, shape, rows, None, scales.read, codes.even_groups(inputs, inputs // scales.shape[1]))


def fold_input_scales(tensors: dict[str, Tensor]) -> None:
    """Multiplies each matrix's columns by its `pre_quant_scale`, in `tensors`.

    AWQ and SmoothQuant multiply a matrix's inputs as the model runs. Multiplying its columns does the same.
    """
    for module in codes.modules_with("pre_quant_scale", tensors):
        weight, factors = module.take("weight"), module.take("pre_quant_scale", 1)
        require_fit(factors, factors.shape == weight.shape[1:])
        tensors[f"{module.name}.weight"] = _with_scaled_columns(weight, factors)


def _with_scaled_columns(weight: Tensor, factors: Tensor) -> Tensor:
    def read(start: int, stop: int) -> Array:
        values: Array = weight.read(start, stop).astype(F32) * held(factors).astype(F32)
        return values

    return replace(weight, dtype=F32, read=read)

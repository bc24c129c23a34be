"""The integer and FP4 layouts of compressed-tensors, which llm-compressor writes for vLLM."""

import math
from dataclasses import replace

import ml_dtypes
import numpy as np

from weightsmith.model.fields import Fields
from weightsmith.model.tensors import F32, Array, Tensor
from weightsmith.sources.quantized import codes
from weightsmith.sources.quantized.codes import WORD_BITS, Module, as_factors, held, require_fit, unpacked
from weightsmith.sources.quantized.methods import compressed_groups


def packed_modules(tensors: dict[str, Tensor]) -> list[Module]:
    """Returns the modules with integer or FP4 codes. FP8 matrices are not among them."""
    return [
        module
        for module in codes.modules_with("weight_scale", tensors)
        if module.has("weight_packed") or (module.has("weight") and tensors[f"{module.name}.weight"].dtype == np.int8)
    ]


def dequantize(tensors: dict[str, Tensor], settings: Fields) -> None:
    """Replaces the parts of each integer or FP4 matrix in `tensors` by a lazy float weight."""
    for module in packed_modules(tensors):
        name = f"{module.name}.weight"
        if packed := tensors.get(f"{name}_packed"):
            tensors[name] = _fp4(module) if packed.dtype == np.uint8 else _packed_integers(module, settings)
        else:
            tensors[name] = _plain_integers(module)


def _packed_integers(module: Module, settings: Fields) -> Tensor:
    packed, scales = module.take_words("weight_packed"), module.take("weight_scale")
    bits, inputs = _bits_and_inputs(packed, scales, module.take("weight_shape", 1), settings)
    outputs, zeros = packed.shape[0], None
    if module.has("weight_zero_point"):
        zeros = module.take_words("weight_zero_point")
        require_fit(zeros, zeros.shape == (math.ceil(outputs * bits / WORD_BITS), scales.shape[1]))

    def zero_rows(start: int, stop: int) -> Array:
        if zeros is None:
            return np.full((stop - start, scales.shape[1]), 1 << (bits - 1))
        return unpacked(held(zeros).T, bits)[:, start:stop].T

    return _scaled(
        module, packed, inputs, lambda start, stop: unpacked(packed.read(start, stop), bits), zero_rows, scales
    )


def _bits_and_inputs(packed: Tensor, scales: Tensor, stated: Tensor, settings: Fields) -> tuple[int, int]:
    """The stated shape tells both. It reads as zeros where only headers have been fetched, and then the config does."""
    if inputs := int(stated.whole()[-1]):
        sizes = [bits for bits in range(1, 9) if math.ceil(inputs * bits / WORD_BITS) == packed.shape[1]]
        require_fit(packed, bool(sizes))
        return sizes[-1], inputs
    fitting = []
    for group in compressed_groups(settings):
        weights = group.section("weights")
        bits, size = weights.size("num_bits", 8, most=8), weights.values.get("group_size")
        inputs = packed.shape[1] * WORD_BITS // bits
        groups = math.ceil(inputs / size) if isinstance(size, int) and size > 0 else 1
        if math.ceil(inputs * bits / WORD_BITS) == packed.shape[1] and groups == scales.shape[1]:
            fitting.append((bits, inputs))
    require_fit(packed, bool(fitting))
    return fitting[0]


def _plain_integers(module: Module) -> Tensor:
    # Model Optimizer keeps the scales of whole rows as a vector.
    if len((vector := module.tensors[f"{module.name}.weight_scale"]).shape) == 1:
        column = replace(vector, shape=(*vector.shape, 1), read=lambda start, stop: vector.read(start, stop)[:, None])
        module.tensors[f"{module.name}.weight_scale"] = column
    stored, scales = module.take("weight"), module.take("weight_scale")
    zeros = module.take("weight_zero_point") if module.has("weight_zero_point") else None
    if zeros:
        require_fit(zeros, zeros.shape == scales.shape)
    return _scaled(module, stored, stored.shape[1], stored.read, zeros.read if zeros else None, scales)


def _fp4(module: Module) -> Tensor:
    packed, stored = module.take("weight_packed"), module.take("weight_scale")
    divisor = None if stored.dtype == np.uint8 else module.take("weight_global_scale", 1)

    def scale_rows(start: int, stop: int) -> Array:
        if divisor is None:
            return as_factors(stored).read(start, stop)
        values: Array = stored.read(start, stop).astype(F32) / held(divisor).astype(F32)[0]
        return values

    def code_rows(start: int, stop: int) -> Array:
        values: Array = unpacked(packed.read(start, stop), 4).view(ml_dtypes.float4_e2m1fn)
        return values

    scales = Tensor(stored.shape, F32, scale_rows, stored.origin)
    return _scaled(module, packed, 2 * packed.shape[1], code_rows, None, scales)


def _scaled(
    module: Module, stored: Tensor, inputs: int, rows: codes.Rows, zeros: codes.Rows | None, scales: Tensor
) -> Tensor:
    outputs, groups = stored.shape[0], scales.shape[1]
    require_fit(scales, scales.shape[0] == outputs and inputs % groups == 0)
    of_columns = codes.even_groups(inputs, inputs // groups)
    if module.has("weight_g_idx"):
        indices = module.take("weight_g_idx", 1)
        require_fit(indices, indices.shape == (inputs,))
        of_columns = codes.listed_groups(indices, groups)
    return codes.scaled(stored, (outputs, inputs), rows, zeros, scales.read, of_columns)

"""MLX's affine quantisation: code * scale + bias."""

from dataclasses import replace

import numpy as np

from weightsmith.model.fields import Fields
from weightsmith.model.tensors import F32, Array, Tensor
from weightsmith.sources.mlx.axes import as_one_matrix, as_stack
from weightsmith.sources.quantized.codes import WORD_BITS, Module, modules_with, require_fit, unpacked

PARTS = ("weight", "scales", "biases")


def dequantize(tensors: dict[str, Tensor], settings: Fields) -> None:
    """Replaces the parts of each quantised matrix or stack of experts in `tensors` by a lazy float weight."""
    for module in modules_with("scales", tensors):
        own = settings.section(module.name) if isinstance(settings.values.get(module.name), dict) else settings
        # Experts come as a stack of matrices.
        shape = tensors[f"{module.name}.scales"].shape
        for name in (f"{module.name}.{part}" for part in PARTS if module.has(part)):
            if len(tensors[name].shape) == 3:
                tensors[name] = as_one_matrix(tensors[name])
        weight = _weight(module, own.size("bits", most=8), own.size("group_size"))
        tensors[f"{module.name}.weight"] = as_stack(weight, shape[0]) if len(shape) == 3 else weight


def _weight(module: Module, bits: int, group_size: int) -> Tensor:
    packed, scales, biases = module.take_words("weight"), module.take("scales"), module.take("biases")
    shape = (scales.shape[0], scales.shape[1] * group_size)
    require_fit(packed, (packed.shape[0], packed.shape[1] * WORD_BITS) == (shape[0], shape[1] * bits))
    require_fit(biases, biases.shape == scales.shape)

    def read(start: int, stop: int) -> Array:
        scale, bias = (np.repeat(part.read(start, stop).astype(F32), group_size, axis=1) for part in (scales, biases))
        values: Array = unpacked(packed.read(start, stop), bits) * scale + bias
        return values

    return replace(packed, shape=shape, dtype=F32, read=read)

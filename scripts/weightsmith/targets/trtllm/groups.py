"""A rank's matrices in the layout `W4A16_AWQ`, which trtllm-build rearranges for the GPU that it runs on."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from weightsmith.model.grid import Grid
from weightsmith.model.native import Model
from weightsmith.model.quantized import packed
from weightsmith.model.slices import unfused
from weightsmith.model.tensors import F16, Array, Tensor, array_tensor
from weightsmith.quantize.kept import with_kept_codes, with_siblings_rounded
from weightsmith.quantize.plain import round_groups
from weightsmith.targets.floats import narrowed
from weightsmith.targets.grouped import in_groups

WIDER = "Ask for trtllm-bf16 instead."


def with_existing_codes(codes: Mapping[str, Tensor], model: Model, group: int, threads: int) -> dict[str, Tensor]:
    """Returns the quantiser's codes, and those that the layers' matrices already have."""
    layers = {name: tensor for name, tensor in unfused(model.spec, model.tensors).items() if ".layers." in name}
    codes = with_kept_codes(codes, layers, Grid(group, F16.name), threads)
    plainly = partial(round_groups, size=group, bits=4, dtype=F16, zero_points=False)
    return with_siblings_rounded(codes, {name: narrowed(each, F16, WIDER) for name, each in layers.items()}, plainly)


def grouped_tensors(shard: Mapping[str, Tensor], group: int, threads: int) -> dict[str, Tensor]:
    """Returns a rank's tensors with each layer's matrices as codes and scales. Embedding and head stay float."""
    tensors: dict[str, Tensor] = {}
    for name, tensor in shard.items():
        if len(tensor.shape) == 2 and ".layers." in name:
            module = name.removesuffix(".weight")
            tensors |= {f"{module}.{part}": each for part, each in _parts(tensor, group, threads).items()}
        else:
            tensors[name] = tensor
    return tensors


def _parts(tensor: Tensor, group: int, threads: int) -> dict[str, Tensor]:
    (outputs, inputs), rounded = tensor.shape, in_groups(tensor, group, F16, threads)

    def pairs(start: int, stop: int) -> Array:
        """Two's complement, with the even output in the low half."""
        return packed(rounded().codes[2 * start : 2 * stop].T ^ 8).T.view(np.int8)

    def scales(start: int, stop: int) -> Array:
        return rounded().scales[start:stop]

    return {
        "weight": Tensor((outputs // 2, inputs), np.dtype(np.int8), pairs, tensor.origin),
        "weights_scaling_factor": Tensor((outputs, inputs // group), F16, scales, tensor.origin),
        # It multiplies the input.
        "prequant_scaling_factor": array_tensor(np.ones(inputs, F16), tensor.origin),
    }

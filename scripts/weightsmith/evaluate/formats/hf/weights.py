"""A source's weights as PyTorch and the safetensors library read them, with none of our readers.

Quantised matrices are decoded whole, with none of the code that normalize has used.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from zipfile import ZIP_STORED, ZipFile, is_zipfile

import torch

from weightsmith.base.jsonfiles import Json
from weightsmith.model.fields import Fields
from weightsmith.model.notes import Notes
from weightsmith.model.tensors import F32, Array, Tensor
from weightsmith.records.verdict import CheckFailed
from weightsmith.running.weights import checkpoint_loaders, is_same_tensor, safetensors_loaders
from weightsmith.sources.mlx.layout import without_mlx_layout
from weightsmith.sources.pickles import load_state
from weightsmith.sources.quantized.fp8 import WEIGHT_SCALES, block_shape
from weightsmith.sources.quantized.methods import MLX, Quantization, gptq_layout

Loaders = dict[str, Callable[[], Any]]
Part = Callable[[str], Any]
"""Loads a part of one module by its name, or gives None."""

AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]
FP4_VALUES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
# What is left of a quantised matrix beside its decoded weight.
SCALES = (".scales", ".biases")
# The checkpoint is compared in the order of its names, which goes round a layer's three stacks of experts.
STACKS_IN_A_LAYER = 3


def file_loaders(path: Path) -> Loaders:
    """Returns a function for each tensor of a safetensors file or a pickle, which loads it."""
    if path.suffix == ".safetensors":
        return safetensors_loaders([path])
    mappable = is_zipfile(path) and all(member.compress_type == ZIP_STORED for member in ZipFile(path).infolist())
    state = load_state(path, "cpu", mapped=mappable)
    return {name: partial(state.get, name) for name in state}


def check_equal_tensors(folder: Path, loaders: Loaders) -> None:
    """Checks that each tensor of the checkpoint in `folder` has the source's values."""
    for name, load in checkpoint_loaders(folder).items():
        if name not in loaders or not _are_equal(load, loaders[name]):
            raise CheckFailed("tensors", f"The checkpoint's {name} is not the source's.")


def _are_equal(first: Callable[[], Any], second: Callable[[], Any]) -> bool:
    return is_same_tensor(first, second) or torch.equal(first().float(), second().float())


def with_float_weights(loaders: Loaders, stated: Quantization) -> Loaders:
    """Gives each quantised module a `.weight` in float32."""
    decoded: Loaders = {}
    for name in loaders:
        module, _, part = name.rpartition(".")
        load = partial(_part, loaders, module)
        if part == "qweight":
            decode = partial(_awq_or_gptq, load, stated.settings)
        elif part == "biases" and stated.method == MLX:
            own = stated.settings.values.get(module)
            decode = partial(_mlx, load, (own if isinstance(own, dict) else stated.settings.values)["bits"])
        elif part == "weight_packed":
            decode = partial(_compressed, load)
        elif part == "weight" and any(name + suffix in loaders for suffix in WEIGHT_SCALES):
            decode = partial(_with_scale, load, stated.settings)
        else:
            continue
        has_input_scales = f"{module}.pre_quant_scale" in loaders
        decoded[f"{module}.weight"] = partial(_on_scaled_inputs, decode, load) if has_input_scales else decode
    return loaders | decoded


def _part(loaders: Loaders, module: str, part: str) -> Any:
    return loaders[f"{module}.{part}"]() if f"{module}.{part}" in loaders else None


def _codes(words: Any, bits: int) -> Any:
    """Each from the two bytes that hold it, along the rows."""
    data = torch.nn.functional.pad(words.contiguous().view(torch.uint8), (0, 1)).int()
    first = torch.arange((data.shape[1] - 1) * 8 // bits, dtype=torch.int32) * bits
    return ((data[:, first // 8] | data[:, first // 8 + 1] << 8) >> first % 8 & (1 << bits) - 1).float()


def _spread(values: Any, columns: int, groups: Any = None) -> Any:
    if groups is not None:
        return values.float()[:, groups.long()]
    return values.float().repeat_interleave(columns // values.shape[1], dim=1)


def _on_scaled_inputs(decode: Callable[[], Any], load: Part) -> Any:
    return decode() * load("pre_quant_scale").float()


def _awq_or_gptq(load: Part, settings: Fields) -> Any:
    return _gptq(load, settings) if load("qweight").shape[1] == load("scales").shape[1] else _awq(load)


def _gptq(load: Part, settings: Fields) -> Any:
    scales, zeros, groups = load("scales").T, load("qzeros"), load("g_idx")
    bits = 32 * zeros.shape[1] // len(scales)
    codes, zeros = _codes(load("qweight").T, bits), _codes(zeros, bits).T
    if gptq_layout(settings) == "gptq":
        zeros = (zeros + 1) % 2**bits
    return (codes - _spread(zeros, codes.shape[1], groups)) * _spread(scales, codes.shape[1], groups)


def _awq(load: Part) -> Any:
    def ordered(words: Any) -> Any:
        codes = _codes(words, 4).unflatten(1, (-1, 8))
        return codes[..., torch.tensor(AWQ_ORDER).argsort()].flatten(1).T

    codes = ordered(load("qweight"))
    return (codes - _spread(ordered(load("qzeros")), codes.shape[1])) * _spread(load("scales").T, codes.shape[1])


def _mlx(load: Part, bits: int) -> Any:
    # Experts come as a stack of matrices.
    packed, scales, biases = load("weight"), load("scales").flatten(0, -2), load("biases").flatten(0, -2)
    codes = _codes(packed.flatten(0, -2), bits)
    values = codes * _spread(scales, codes.shape[1]) + _spread(biases, codes.shape[1])
    return values.unflatten(0, packed.shape[:-1])


def _fp4_values(packed: Any) -> Any:
    return torch.tensor([*FP4_VALUES, *(-value for value in FP4_VALUES)])[_codes(packed, 4).long()]


def _model_optimizer(load: Part) -> Any:
    packed, scales, whole_scale = load("weight"), load("weight_scale"), load("weight_scale_2")
    if len(scales) != len(packed):
        values = (_codes(packed.T, 4).T + 8) % 16 - 8
    elif whole_scale is None:
        values, scales = _fp4_values(packed), 2 ** (scales.float() - 127)
    else:
        scales = scales.view(torch.float8_e4m3fn) if scales.dtype == torch.uint8 else scales
        values, scales = _fp4_values(packed), scales.float() * whole_scale.float()
    return values * _spread(scales, values.shape[1])


def _compressed(load: Part) -> Any:
    packed, scales, groups = load("weight_packed"), load("weight_scale"), load("weight_g_idx")
    if packed.dtype == torch.uint8:
        values = _fp4_values(packed)
        is_exponent = scales.dtype == torch.uint8
        scales = 2 ** (scales.float() - 127) if is_exponent else scales.float() / load("weight_global_scale").float()
        return values * _spread(scales, values.shape[1])
    rows, columns = load("weight_shape").tolist()
    bits, zeros = 32 * packed.shape[1] // columns, load("weight_zero_point")
    zeros = 2 ** (bits - 1) if zeros is None else _spread(_codes(zeros.T, bits).T[:rows], columns, groups)
    return (_codes(packed, bits)[:, :columns] - zeros) * _spread(scales, columns, groups)


def _with_scale(load: Part, settings: Fields) -> Any:
    """FP8, int8, or two 4-bit codes to a byte."""
    values = load("weight")
    if values.dtype == torch.uint8:
        return _model_optimizer(load)
    scale = next(found for suffix in WEIGHT_SCALES if (found := load(f"weight{suffix}")) is not None)
    scale = 2 ** (scale.float() - 127) if scale.dtype == torch.uint8 else scale.float()
    if values.dtype == torch.int8:
        zeros, groups, columns = load("weight_zero_point"), load("weight_g_idx"), values.shape[1]
        centred = values.float() if zeros is None else values - _spread(zeros, columns, groups)
        return centred * _spread(scale.reshape(len(values), -1), columns, groups)
    grid = scale.reshape(len(scale) if scale.ndim else 1, -1)
    rows, columns = block_shape(tuple(values.shape), tuple(grid.shape), settings) or (1, 1)
    return (
        values.float() * grid.repeat_interleave(rows, 0).repeat_interleave(columns, 1)[: len(values), : values.shape[1]]
    )


def out_of_mlx_layout(loaders: Loaders, config: Json) -> Loaders | None:
    """Returns the tensors in the canonical checkpoint's layout, or None if they are not in MLX's."""
    tensors = {name: _tensor(name, load) for name, load in loaders.items() if not name.endswith(SCALES)}
    rearranged = without_mlx_layout(tensors, config, notes := Notes())
    return {name: partial(_whole, tensor) for name, tensor in rearranged.items()} if notes.entries else None


def _tensor(name: str, load: Callable[[], Any]) -> Tensor:
    shape = tuple(load().shape)
    return Tensor(shape or (1,), F32, lambda start, stop: _values(load)[start:stop], name, is_scalar=not shape)


@lru_cache(maxsize=STACKS_IN_A_LAYER)
def _values(load: Callable[[], Any]) -> Array:
    values: Array = torch.atleast_1d(load().float()).numpy()
    return values


def _whole(tensor: Tensor) -> Any:
    return torch.from_numpy(tensor.whole()).reshape(() if tensor.is_scalar else tensor.shape)

"""Reads a folder with safetensors and the compressed-tensors package, one matrix at a time."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationConfig
from compressed_tensors.utils.match import match_name

from weightsmith.base.jsonfiles import read_json
from weightsmith.evaluate.checks.tensors import CHECK, Rounding, Stored, nearest, searched_4_bits
from weightsmith.model.grid import Grid
from weightsmith.model.names import CONFIG, Shape
from weightsmith.model.safetensors_file import read_safetensors
from weightsmith.model.slices import made_whole
from weightsmith.model.tensors import Array, Tensor
from weightsmith.records.verdict import CheckFailed
from weightsmith.running.weights import safetensors_loaders

# Half a step of E4M3, and what bfloat16 adds to it, in which scales are kept and 4-bit floats come out.
E4M3_ERROR, BFLOAT16_ERROR = 2**-4, 2**-8
# The smallest step of E4M3, as a share of its largest value.
E4M3_FLOOR = 2**-9 / 448


def read_vllm(folder: Path, source: Mapping[str, Tensor]) -> dict[str, Stored]:
    """Returns all tensors of the folder, with those decoded that its config says are quantised."""
    quantization, path = read_json(folder / CONFIG).get("quantization_config"), folder / "model.safetensors"
    if quantization is None:
        return {name: Stored(name, each, nearest(each.dtype)) for name, each in read_safetensors(path).items()}
    shapes = {name: tensor.shape for name, tensor in source.items()}
    config = QuantizationConfig.model_validate(quantization)
    (scheme,) = config.config_groups.values()
    compressor = BaseCompressor.get_value_from_registry(config.format)
    loaders, left = safetensors_loaders([path]), read_safetensors(path)
    grid = Grid(scheme.weights.group_size, "bfloat16", signed_scales=True) if scheme.weights.type == "int" else None
    tensors = {}
    for name, shape in shapes.items():
        module = name.removesuffix(".weight")
        if len(shape) != 2 or module == "model.embed_tokens" or any(match_name(module, each) for each in config.ignore):
            continue
        parts = {part: f"{module}.{part}" for part in compressor.compression_param_names(scheme)}
        if missing := [label for label in parts.values() if left.pop(label, None) is None]:
            raise CheckFailed(CHECK, f"{missing[0]} is missing from the artifact.")
        state = {part: loaders[label] for part, label in parts.items()}
        tensors[name] = Stored(
            module, _decompressed(module, shape, compressor, scheme, state), _rounding(scheme, state), grid
        )
    return tensors | {name: Stored(name, tensor, nearest(tensor.dtype)) for name, tensor in left.items()}


def _decompressed(module: str, shape: Shape, compressor: Any, scheme: Any, state: Mapping[str, Any]) -> Tensor:
    def decompress() -> Array:
        loaded = {part: load() for part, load in state.items()}
        # The weights come out in their scales' type, which would round them again.
        loaded["weight_scale"] = loaded["weight_scale"].float()
        try:
            values: Array = compressor.decompress(loaded, scheme)["weight"].float().numpy()
        except (RuntimeError, ValueError) as error:
            raise CheckFailed(CHECK, f"compressed-tensors can't read {module}: {error}") from None
        if values.shape != shape:
            raise CheckFailed(CHECK, f"{module} has the shape {values.shape}, and the config makes {shape}.")
        return values

    return made_whole(shape, decompress, module)


def _rounding(scheme: Any, state: Mapping[str, Any]) -> Rounding:
    weights = scheme.weights
    if weights.type == "int":
        return searched_4_bits(weights.group_size)
    if weights.num_bits == 8:
        return Rounding("FP8", _within_fp8)
    # That of a group whose scale is the smallest.
    floor = 2**-9 / float(state["weight_global_scale"]())

    def within_nvfp4(wanted: Array, given: Array) -> Array:
        errors, sizes = (
            np.abs(x).reshape(len(x), -1, weights.group_size).max(axis=2) for x in (given - wanted, wanted)
        )
        # The widest step is from 4 to 6, which is a third of the largest value.
        within: Array = errors <= sizes * ((1 + E4M3_ERROR) / 6 + 2 * BFLOAT16_ERROR) + 3 * floor
        return within

    return Rounding("NVFP4", within_nvfp4)


def _within_fp8(wanted: Array, given: Array) -> Array:
    sizes = np.abs(wanted)
    within: Array = np.abs(given - wanted) <= sizes * E4M3_ERROR + sizes.max(axis=1, keepdims=True) * E4M3_FLOOR
    return within

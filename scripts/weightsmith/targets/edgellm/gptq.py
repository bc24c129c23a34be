"""Writes the GPTQ folder that Edge-LLM's exporter takes. It is symmetric, since the kernel has no zero point."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from weightsmith.base.jsonfiles import read_json, write_json
from weightsmith.base.step import Progress
from weightsmith.model.names import CONFIG
from weightsmith.model.native import Model
from weightsmith.model.quantized import packed
from weightsmith.model.tensors import F16, Array, Tensor
from weightsmith.targets.edgellm.support import GROUP
from weightsmith.targets.floats import narrowed
from weightsmith.targets.grouped import in_groups, write_in_order
from weightsmith.targets.side_files import copy_side_files

INT32 = np.dtype(np.int32)
CODES_A_WORD = 8
# Eight zero points of 8, each stored less 1.
ZERO_POINTS = 0x77777777
QUANTIZATION = {"quant_method": "gptq", "bits": 4, "group_size": GROUP, "sym": True, "desc_act": False}


def write_gptq(checkpoint: Path, model: Model, codes: Mapping[str, Tensor], folder: Path, threads: int) -> None:
    tensors: dict[str, Tensor] = {}
    for name, tensor in model.tensors.items():
        tensor = narrowed(codes.get(name, tensor), F16, "Ask for engine-tensorrt-fp32 instead.")
        if len(tensor.shape) == 2 and ".layers." in name:
            tensors |= {
                f"{name.removesuffix('.weight')}.{part}": each for part, each in _parts(tensor, threads).items()
            }
        else:
            tensors[name] = tensor
    folder.mkdir()
    write_in_order(folder / "model.safetensors", tensors, Progress("writing 4-bit weights", len(tensors)))
    changes = {"dtype": F16.name, "torch_dtype": F16.name, "quantization_config": QUANTIZATION}
    write_json(folder / CONFIG, read_json(checkpoint / CONFIG) | changes)
    copy_side_files(checkpoint, folder, generation=True)


def _parts(matrix: Tensor, threads: int) -> dict[str, Tensor]:
    (outputs, inputs), rounded = matrix.shape, in_groups(matrix, GROUP, F16, threads)

    def words(start: int, stop: int) -> Array:
        pairs = packed(rounded().codes[:, CODES_A_WORD * start : CODES_A_WORD * stop])
        return np.ascontiguousarray(pairs).view("<i4").T

    def scales(start: int, stop: int) -> Array:
        return rounded().scales[:, start:stop].T

    def zeros(start: int, stop: int) -> Array:
        return np.full((stop - start, outputs // CODES_A_WORD), ZERO_POINTS, INT32)

    def groups(start: int, stop: int) -> Array:
        return np.arange(start, stop, dtype=INT32) // GROUP

    return {
        "qweight": Tensor((inputs // CODES_A_WORD, outputs), INT32, words, matrix.origin),
        "scales": Tensor((inputs // GROUP, outputs), F16, scales, matrix.origin),
        "qzeros": Tensor((inputs // GROUP, outputs // CODES_A_WORD), INT32, zeros, matrix.origin),
        "g_idx": Tensor((inputs,), INT32, groups, matrix.origin),
    }

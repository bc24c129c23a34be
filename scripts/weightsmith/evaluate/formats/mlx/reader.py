"""Decodes our MLX folder with the reader of anyone's, which shares no code with the writer."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import read_json
from weightsmith.evaluate.checks.tensors import CHECK, SCALE_SLACK, Rounding, Stored, nearest, within_steps
from weightsmith.model.fields import Fields
from weightsmith.model.grid import Grid
from weightsmith.model.names import CONFIG
from weightsmith.model.safetensors_file import read_safetensors
from weightsmith.model.tensors import BF16, F32, Array, Tensor, array_tensor, widened
from weightsmith.records.verdict import CheckFailed
from weightsmith.sources.quantized.mlx import dequantize
from weightsmith.targets.mlx.layout import WEIGHTS_FILE, Placed, layout_of


def read_mlx(folder: Path, source: Mapping[str, Tensor], model_type: str) -> dict[str, Stored]:
    """Returns the folder's tensors by the source's names, which has its experts apart. Any other keeps its own."""
    settings, tensors = read_json(folder / CONFIG)["quantization"], dict(read_safetensors(folder / WEIGHTS_FILE))
    with_codes = {name.removesuffix(".scales") + ".weight" for name in tensors if name.endswith(".scales")}
    try:
        dequantize(tensors, Fields(settings, CONFIG))
    except UserError as error:
        raise CheckFailed(CHECK, str(error)) from None
    grid = Grid(settings["group_size"], "bfloat16", settings["bits"], offset="minimum")
    rounding = within_steps(f"{grid.bits} bits", grid.group, 2 ** (grid.bits - 1) - 1, SCALE_SLACK, on_average=True)
    stored = {}
    for name, placed in layout_of(source, model_type).items():
        if (tensor := tensors.pop(name, None)) is None:
            continue
        own = Stored(name, tensor, rounding, grid) if name in with_codes else _from_floats(name, tensor, placed)
        for number, each in enumerate(placed.sources):
            stored[each] = replace(own, tensor=_matrix(own.tensor, number)) if placed.is_stack else own
    return stored | {name: Stored(name, tensor, nearest(tensor.dtype)) for name, tensor in tensors.items()}


def _from_floats(name: str, tensor: Tensor, placed: Placed) -> Stored:
    if placed.has_one_added:
        return Stored(name, array_tensor(widened(tensor.whole()) - 1, name), Rounding("bfloat16", _nearest_after_one))
    if placed.is_convolution:
        tensor = array_tensor(np.ascontiguousarray(tensor.whole().swapaxes(1, -1)), name)
    return Stored(name, tensor, nearest(tensor.dtype))


def _nearest_after_one(wanted: Array, given: Array) -> Array:
    is_nearest: Array = (wanted + 1).astype(BF16).astype(F32) - 1 == given
    return is_nearest


def _matrix(stack: Tensor, number: int) -> Tensor:
    return replace(stack, shape=stack.shape[1:], read=lambda start, stop: stack.read(number, number + 1)[0, start:stop])

"""A source's weights as PyTorch and the safetensors library read them, with none of our readers."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZIP_STORED, ZipFile, is_zipfile

import torch

from weightsmith.evaluate.reference.streamed import safetensors_loaders
from weightsmith.jsonfiles import read_json
from weightsmith.model.config import CONFIG
from weightsmith.records.verdict import CheckFailed
from weightsmith.sources.fp8 import WEIGHT_SCALES, block_shape
from weightsmith.sources.pickles import load_state
from weightsmith.sources.quantized import quantization
from weightsmith.sources.source import Source

Loaders = dict[str, Callable[[], Any]]


def file_loaders(path: Path) -> Loaders:
    if path.suffix == ".safetensors":
        return safetensors_loaders([path])
    mappable = is_zipfile(path) and all(member.compress_type == ZIP_STORED for member in ZipFile(path).infolist())
    state = load_state(path, "cpu", mapped=mappable)
    return {name: partial(state.get, name) for name in state}


def weight(name: str, loaders: Loaders, source: Source) -> Any:
    """In float32, with an FP8 scale applied."""
    values = loaders[name]().float()
    for scale in (loaders[name + suffix]().float() for suffix in WEIGHT_SCALES if name + suffix in loaders):
        grid = scale.reshape(len(scale) if scale.ndim else 1, -1)
        settings = quantization(read_json(source.folder / CONFIG))
        rows, columns = block_shape(tuple(values.shape), tuple(grid.shape), settings) or (1, 1)
        values = (
            values * grid.repeat_interleave(rows, 0).repeat_interleave(columns, 1)[: len(values), : values.shape[1]]
        )
    return values


def check_equal_tensors(folder: Path, loaders: Loaders, source: Source) -> None:
    """Each tensor that is stored in `folder` is the source's."""
    for name, load in safetensors_loaders(folder.glob("*.safetensors")).items():
        if name not in loaders or not torch.equal(load().float(), weight(name, loaders, source)):
            raise CheckFailed("tensors", f"The checkpoint's {name} is not the source's.")

"""A source's weights as PyTorch and the safetensors library read them, with none of our readers."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZIP_STORED, ZipFile, is_zipfile

import torch

from weightsmith.records.verdict import CheckFailed
from weightsmith.running.weights import safetensors_loaders
from weightsmith.sources.pickles import load_state

Loaders = dict[str, Callable[[], Any]]


def file_loaders(path: Path) -> Loaders:
    if path.suffix == ".safetensors":
        return safetensors_loaders([path])
    mappable = is_zipfile(path) and all(member.compress_type == ZIP_STORED for member in ZipFile(path).infolist())
    state = load_state(path, "cpu", mapped=mappable)
    return {name: partial(state.get, name) for name in state}


def check_equal_tensors(folder: Path, loaders: Loaders) -> None:
    """Each tensor that is stored in `folder` is the source's."""
    for name, load in safetensors_loaders(folder.glob("*.safetensors")).items():
        if name not in loaders or not torch.equal(load().float(), loaders[name]().float()):
            raise CheckFailed("tensors", f"The checkpoint's {name} is not the source's.")

"""Where the runner's weights come from: safetensors files, or tensors of ours that are decoded as they are read."""

import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open

from weightsmith.base.disk import require_space
from weightsmith.model.tensor_list import read_list
from weightsmith.model.tensors import BLOCK_VALUES, F32, Tensor

# Opening a file for each small matrix would take as long as a few tokens' product with it.
BYTES_A_MAPPING = 16 << 20

Loader = Callable[[], Any]
"""Gives a torch tensor in its stored type, or `DecodedRows`, which is indexed like one."""


class _Mapper:
    """Maps a file anew every few tensors, so that their pages leave the process's memory with them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: dict[Path, Any] = {}
        self._bytes_given = 0

    def tensor(self, path: Path, name: str) -> Any:
        with self._lock:
            if path not in self._open:
                self._open, self._bytes_given = {path: safe_open(path, "pt")}, 0
            tensor = self._open[path].get_tensor(name)
            self._bytes_given += tensor.nbytes
            if self._bytes_given > BYTES_A_MAPPING:
                self._open = {}
            return tensor


@dataclass(frozen=True)
class StoredTensor:
    """The loader of one tensor in a safetensors file, whose values must not be changed in place.

    It reads with the library, so that a fault in our own reader can't hide.
    """

    path: Path
    name: str
    mapper: _Mapper

    def __call__(self) -> Any:
        """Maps the tensor."""
        return self.mapper.tensor(self.path, self.name)


def safetensors_loaders(paths: Iterable[Path]) -> dict[str, Loader]:
    """Returns a loader for each tensor in the files."""
    files: dict[Path, Any] = {path: safe_open(path, "pt") for path in paths}
    mapper = _Mapper()
    return {name: StoredTensor(path, name, mapper) for path, file in files.items() for name in file.offset_keys()}


def checkpoint_loaders(folder: Path) -> dict[str, Loader]:
    """Returns a loader for each of a checkpoint's tensors, wherever it lies."""
    if not (listed := read_list(folder)):
        return safetensors_loaders(sorted(folder.glob("*.safetensors")))
    mapper = _Mapper()
    return {name: StoredTensor(at.path, at.name, mapper) for places in listed.values() for name, at in places.items()}


def is_same_tensor(first: Loader, second: Loader) -> bool:
    """Tells, without reading, whether two loaders read one tensor of one file. If not, their values may still agree."""
    if not (isinstance(first, StoredTensor) and isinstance(second, StoredTensor)):
        return False
    return first.name == second.name and first.path.samefile(second.path)


class DecodedRows:
    """A tensor of ours, of which only the rows that are asked for are decoded. Floats come as float32."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor
        self._type = tensor.dtype if tensor.dtype.kind in "iub" else F32
        self.shape = () if tensor.is_scalar else tensor.shape
        self.dtype = getattr(torch, self._type.name)

    def __getitem__(self, rows: Any) -> Any:
        """Takes `...`, a slice, or a tensor of row numbers."""
        if rows is ...:
            return self[:].reshape(self.shape)
        if isinstance(rows, slice):
            return self._decoded(*rows.indices(self._tensor.shape[0])[:2])
        numbers, places = rows.unique(return_inverse=True)
        return torch.cat([self._decoded(number, number + 1) for number in numbers.tolist()])[places]

    def _decoded(self, start: int, stop: int) -> Any:
        # By blocks, since decoding takes several times the size of its result.
        values = np.empty((stop - start, *self._tensor.shape[1:]), self._type)
        step = max(BLOCK_VALUES // max(values[:1].size, 1), 1)

        def fill(first: int) -> None:
            values[first : first + step] = self._tensor.read(start + first, min(start + first + step, stop))

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            list((pool.map if len(values) > step else map)(fill, range(0, len(values), step)))
        return torch.from_numpy(values)


def as_loader(source: Tensor | Loader) -> Loader:
    """Returns a loader for a tensor of ours, and a loader as it is."""
    return partial(DecodedRows, source) if isinstance(source, Tensor) else source


def bytes_of(values: Any) -> Any:
    """Returns the memory of a contiguous tensor on the CPU."""
    return values.reshape(-1).view(torch.uint8).numpy().data


class ScratchTensor:
    """A copy of a tensor in a scratch file, which takes the process's memory only while it is mapped."""

    def __init__(self, values: Any) -> None:
        require_space(Path(tempfile.gettempdir()), values.nbytes)
        self._shape, self._type = values.shape, values.dtype
        with tempfile.NamedTemporaryFile(delete=False) as file:
            weakref.finalize(self, Path(file.name).unlink, missing_ok=True)
            file.write(bytes_of(values.detach().cpu().contiguous()))
        self._path = file.name

    def add(self, values: Any) -> None:
        """Adds to the values. Through a mapping, each page that is written would cost a fault."""
        sums = torch.empty(self._shape, dtype=self._type)
        with Path(self._path).open("r+b") as file:
            file.readinto(bytes_of(sums))
            file.seek(0)
            file.write(bytes_of(sums.add_(values.cpu())))

    def mapped(self) -> Any:
        """Returns the values, on the CPU. A change to them changes the file, and they outlive this object."""
        return torch.from_file(self._path, shared=True, size=self._shape.numel(), dtype=self._type).view(self._shape)

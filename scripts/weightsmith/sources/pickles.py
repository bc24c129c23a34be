"""Files from `torch.save`. PyTorch alone unpickles them, with `weights_only`; the values are streamed."""

import re
import struct
import zipfile
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import torch

from weightsmith.base.errors import UserError
from weightsmith.model.notes import Notes
from weightsmith.model.tensors import Array, DType, Tensor, array_tensor, file_tensor

# The pickle of a 405B model's shard has 150 kB.
MAX_PICKLE_BYTES = 16 << 20
# Where trainers put the weights, beside their own state.
WRAPPING_KEYS = ("state_dict", "model_state_dict", "model", "module")
LOCAL_HEADER = struct.Struct("<26xHH")


def read_pickle(path: Path, notes: Notes, *, headers_only: bool) -> dict[str, Tensor]:
    """Returns a pickle's tensors, unread where the file holds them uncompressed, and otherwise in memory."""
    extents = _storage_extents(path)
    state = load_state(path, "meta")
    offsets = {name: tensor.untyped_storage()._checkpoint_offset for name, tensor in state.items()}
    # PyTorch calculates the offsets, and so is wrong about a file that another program has zipped again.
    if not headers_only and not all(offset in extents for offset in offsets.values()):
        notes.inferred(f"{path.name} is compressed or in PyTorch's old format, so it is read into memory whole.")
        return {name: _in_memory(path, name, tensor) for name, tensor in load_state(path, "cpu").items()}
    # Two names for one view share their `read`, by which a tied head is known without its values.
    view = cache(partial(_view, path))
    tensors = {}
    for name, tensor in state.items():
        dtype, offset = _dtype(path, name, tensor), offsets[name] or 0
        reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        end = (tensor.storage_offset() + reach + 1) * dtype.itemsize
        if not headers_only and tensor.numel() and end > extents[offset]:
            raise _damaged(path, f"{name} reaches past its data")
        start = offset + tensor.storage_offset() * dtype.itemsize
        strides = None if tensor.is_contiguous() else tensor.stride()
        tensors[name] = replace(view(start, tuple(tensor.shape), strides, dtype), origin=f"{path.name}: {name}")
    return tensors


def load_state(path: Path, device: str, *, mapped: bool = False) -> dict[str, Any]:
    """Unpickles a state dict with `weights_only`, and refuses a file that is damaged or would run code."""
    try:
        state = torch.load(path, map_location=device, weights_only=True, mmap=mapped)
    # Unpickling damaged data can raise anything.
    except Exception as error:
        if isinstance(error, MemoryError) or "allocate memory" in str(error):
            raise
        if called := re.search(r"GLOBAL (\S+)", str(error)):
            raise UserError(
                f"{path.name}: loading it would run {called[1]}, and no code from a model is run. "
                "Save the state dict alone, best as safetensors."
            ) from None
        raise _damaged(path, "PyTorch can't read it") from None
    for key in WRAPPING_KEYS:
        if isinstance(state, dict) and isinstance(state.get(key), dict):
            state = state[key]
    named = state.items() if isinstance(state, dict) else ()
    if tensors := {name: value for name, value in named if isinstance(name, str) and torch.is_tensor(value)}:
        return tensors
    raise UserError(f"{path.name}: holds no named tensors. Name the file with the model's state dict.")


def _storage_extents(path: Path) -> dict[int, int]:
    """The size of each uncompressed member, by the offset of its data."""
    with path.open("rb") as handle:
        if handle.read(2) != b"PK":
            return {}
        try:
            members = zipfile.ZipFile(handle).infolist()
            if any(m.filename.endswith(".pkl") and m.file_size > MAX_PICKLE_BYTES for m in members):
                raise _damaged(path, f"its pickle is past the limit of {MAX_PICKLE_BYTES} bytes")
            extents = {}
            for member in members:
                handle.seek(member.header_offset)
                lengths = LOCAL_HEADER.unpack(handle.read(LOCAL_HEADER.size))
                if member.compress_type == zipfile.ZIP_STORED:
                    extents[handle.tell() + sum(lengths)] = member.file_size
        except (zipfile.BadZipFile, struct.error, ValueError, NotImplementedError, OSError):
            raise _damaged(path, f"its {path.stat().st_size} bytes do not end as a whole file does") from None
    return extents


def _dtype(path: Path, name: str, tensor: Any) -> DType:
    kind = str(tensor.dtype).removeprefix("torch.")
    if not hasattr(ml_dtypes, kind) and not hasattr(np, kind):
        raise UserError(f"{path.name}: {name} has the type {kind}. Use float weights.")
    dtype: DType = np.dtype(getattr(ml_dtypes, kind, kind))
    return dtype


def _view(path: Path, start: int, shape: tuple[int, ...], strides: tuple[int, ...] | None, dtype: DType) -> Tensor:
    tensor = file_tensor(path, start, shape, dtype, "")
    return tensor if strides is None else replace(tensor, read=_strided(path, start, shape, strides, dtype))


def _strided(
    path: Path, start: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType
) -> Callable[[int, int], Array]:
    def read(first: int, stop: int) -> Array:
        steps = [stride * dtype.itemsize for stride in strides]
        mapped: Array = np.ndarray(shape, dtype, np.memmap(path, mode="r"), start, steps)
        return np.array(mapped[first:stop], order="C")

    return read


def _in_memory(path: Path, name: str, tensor: Any) -> Tensor:
    data = tensor.detach().contiguous().reshape(-1).view(torch.uint8).numpy()
    return array_tensor(data.view(_dtype(path, name, tensor)).reshape(tensor.shape or (1,)), f"{path.name}: {name}")


def _damaged(path: Path, fault: str) -> UserError:
    return UserError(f"{path.name}: cut off or damaged: {fault}. Download it again.")

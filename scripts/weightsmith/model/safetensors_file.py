"""Reads and writes safetensors files by blocks. The library maps or holds whole files instead."""

import json
import math
import struct
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json, parse_json
from weightsmith.base.outputs import HashedFile
from weightsmith.model.tensors import BF16, F16, F32, Array, DType, Tensor, file_tensor

INDEX_FILE = "model.safetensors.index.json"
# The header of a shard of a 405B model has less than 100 kB.
MAX_HEADER_BYTES = 16 << 20
MAX_DIMENSIONS = 8
MAX_EXTENT = 1 << 40

DTYPES: dict[str, DType] = {
    "F32": F32,
    "F16": F16,
    "BF16": BF16,
    "F64": np.dtype(np.float64),
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "F8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "BOOL": np.dtype(np.bool_),
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


@dataclass(frozen=True, eq=False)
class Stored:
    """The `read` of a tensor as it lies in a file. Whatever changes a tensor's values puts another in its place."""

    path: Path
    name: str
    original: Tensor
    tensors_in_file: int

    def __call__(self, start: int, stop: int) -> Array:
        """Reads those rows."""
        return self.original.read(start, stop)


def stored_as(tensor: Tensor) -> Stored | None:
    """Returns where any reader of safetensors finds this very tensor. None if it has been changed or is elsewhere."""
    stored = tensor.read
    if isinstance(stored, Stored) and replace(tensor, read=stored.original.read, origin="") == stored.original:
        return stored
    return None


def whole_files(tensors: Mapping[str, Tensor]) -> list[Path]:
    """Returns the files that hold nothing but some of these tensors, under these names."""
    own = [stored for name, tensor in tensors.items() if (stored := stored_as(tensor)) and stored.name == name]
    counts = Counter(stored.path for stored in own)
    return list(dict.fromkeys(stored.path for stored in own if counts[stored.path] == stored.tensors_in_file))


def identical_file(tensors: Mapping[str, Tensor]) -> Path | None:
    """Returns the file that has the very bytes that writing these tensors would give, if there is one."""
    paths = {stored.path if (stored := stored_as(tensor)) else None for tensor in tensors.values()}
    if len(paths) != 1 or not (whole := whole_files(tensors)):
        return None
    header = header_of(tensors)
    with whole[0].open("rb") as handle:
        return whole[0] if handle.read(len(header)) == header else None


def read_safetensors(path: Path) -> dict[str, Tensor]:
    """Checks a file's header against its size, and returns its tensors unread, in the order of their data."""
    size = path.stat().st_size
    with path.open("rb") as handle:
        length = int.from_bytes(handle.read(8), "little")
        if length > MAX_HEADER_BYTES:
            raise _damaged(path, f"it claims a header of {length} bytes, past the limit of {MAX_HEADER_BYTES}")
        if 8 + length > size:
            raise _damaged(path, f"its header needs {8 + length} bytes and the file has {size}")
        text = handle.read(length)
    header = parse_json(text, f"{path.name} (its header)")
    metadata = header.pop("__metadata__", None)
    for name, entry in header.items():
        _check_entry(path, name, entry)
    end = 8 + length
    tensors = {}
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        if 8 + length + entry["data_offsets"][0] != end:
            raise _damaged(path, f"{name} overlaps another tensor or leaves a gap")
        tensors[name] = file_tensor(path, end, tuple(entry["shape"]), DTYPES[entry["dtype"]], name)
        end += tensors[name].nbytes
    if end != size:
        raise _damaged(path, f"its header describes {end} bytes and the file has {size}")
    if not _is_regular(text, metadata, header, tensors):
        return tensors
    return {
        name: replace(tensor, read=Stored(path, name, replace(tensor, origin=""), len(tensors)))
        for name, tensor in tensors.items()
    }


def _is_regular(text: bytes, metadata: Any, entries: Json, tensors: Mapping[str, Tensor]) -> bool:
    """We read files that the library refuses, or would map with misaligned values. Nothing may be left in those."""
    is_utf8 = text.startswith(b"{") and b"\0" not in text
    has_texts = metadata is None or (isinstance(metadata, dict) and all(type(v) is str for v in metadata.values()))
    starts = {name: 8 + len(text) + entry["data_offsets"][0] for name, entry in entries.items()}
    return is_utf8 and has_texts and all(starts[name] % each.dtype.itemsize == 0 for name, each in tensors.items())


def _check_entry(path: Path, name: str, entry: Any) -> None:
    def counts(value: Any, most: int) -> bool:
        short = isinstance(value, list) and len(value) <= most
        return short and all(type(item) is int and 0 <= item < MAX_EXTENT for item in value)

    if not isinstance(entry, dict) or not counts(entry.get("shape"), MAX_DIMENSIONS):
        raise _damaged(path, f"{name} has no valid shape")
    if not isinstance(entry.get("dtype"), str) or entry["dtype"] not in DTYPES:
        raise UserError(f"{path.name}: {name} has the type {entry.get('dtype')!r:.20}. Use float weights.")
    offsets = entry.get("data_offsets")
    needed = math.prod(entry["shape"]) * DTYPES[entry["dtype"]].itemsize
    if not counts(offsets, 2) or len(entry["data_offsets"]) != 2 or _extent(entry["data_offsets"]) != needed:
        raise _damaged(path, f"the offsets of {name} do not fit its shape")


def _extent(offsets: list[int]) -> int:
    return offsets[1] - offsets[0]


def _damaged(path: Path, fault: str) -> UserError:
    return UserError(f"{path.name}: cut off or damaged: {fault}. Download it again.")


def write_safetensors(
    path: Path,
    tensors: Mapping[str, Tensor],
    blocks: Callable[[Tensor], Iterable[Array]],
    *,
    cached: bool = False,
    framework: str = "pt",
) -> None:
    """Writes the tensors in the order given; `blocks` yields the bytes of each."""
    with HashedFile(path, cached=cached) as handle:
        handle.write(header_of(tensors, framework))
        for tensor in tensors.values():
            for block in blocks(tensor):
                handle.write(block.data)


def header_of(tensors: Mapping[str, Tensor], framework: str = "pt") -> bytes:
    """Returns all that comes before the first tensor in a file of these, in the order given."""
    header: dict[str, Any] = {"__metadata__": {"format": framework}}
    offset = 0
    for name, tensor in tensors.items():
        offsets = [offset, offset := offset + tensor.nbytes]
        shape = () if tensor.is_scalar else tensor.shape
        header[name] = {"dtype": DTYPE_NAMES[tensor.dtype], "shape": shape, "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text

"""Splits a GGUF file into the shards that llama-gguf-split makes, and joins those into the very same bytes."""

import re
import struct
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.model.gguf.header import USUAL_ALIGNMENT, TensorEntry, read_layout
from weightsmith.model.gguf.tensor_types import stored_bytes

OPENING = struct.Struct("<4sIQQ")
VERSION = 3
UINT16, INT32 = 2, 5
SPLIT_KEY_COUNT = 3
BLOCK_BYTES = 16 << 20

Placed = tuple[Path, TensorEntry]
"""A tensor, and the file that holds it."""


def shards_among(name: str, names: Collection[str]) -> list[str]:
    """Returns the shards of the file `name`, in order."""
    pattern = re.compile(rf"{re.escape(name.removesuffix('.gguf'))}-\d{{5}}-of-\d{{5}}\.gguf")
    return sorted(filter(pattern.fullmatch, names))


def split(path: Path, most_bytes: int, folder: Path) -> list[Path]:
    """Writes the shards. As in llama.cpp, the limit is on their tensors, and the first has all the metadata."""
    layout, groups, size = read_layout(path), list[list[Placed]]([[]]), 0
    for tensor in layout.tensors:
        if groups[-1] and size + _padded_size(tensor) > most_bytes:
            groups, size = [*groups, []], 0
        groups[-1].append((path, tensor))
        size += _padded_size(tensor)
    shards = []
    for number, group in enumerate(groups):
        keys, count = (_keys_of(path, layout.keys_end), len(layout.metadata)) if number == 0 else (b"", 0)
        keys += _split_keys(number, len(groups), len(layout.tensors))
        shards.append(folder / f"{path.stem}-{number + 1:05}-of-{len(groups):05}.gguf")
        with shards[-1].open("wb") as file:
            file.writelines(_file(keys, count + SPLIT_KEY_COUNT, group))
    return shards


def joined(shards: Sequence[Path]) -> Iterator[bytes]:
    """Yields the joined file's bytes. It refuses a shard that says anything which that file would not show."""
    layouts = [read_layout(shard) for shard in shards]
    tensors = [(shard, tensor) for shard, layout in zip(shards, layouts, strict=True) for tensor in layout.tensors]
    own_keys = []
    for number, (shard, layout) in enumerate(zip(shards, layouts, strict=True)):
        keys, ending = _keys_of(shard, layout.keys_end), _split_keys(number, len(shards), len(tensors))
        is_named_right = shard.name.endswith(f"-{number + 1:05}-of-{len(shards):05}.gguf")
        if not is_named_right or not keys.endswith(ending) or (number and keys != ending):
            raise UserError(f"{shard.name} is not shard {number + 1} of {len(shards)}. Download all its shards again.")
        own_keys.append(keys.removesuffix(ending))
    return _file(own_keys[0], len(layouts[0].metadata) - SPLIT_KEY_COUNT, tensors)


def _string(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _split_keys(number: int, shards: int, tensors: int) -> bytes:
    return b"".join(
        (
            _string("split.no") + struct.pack("<IH", UINT16, number),
            _string("split.tensors.count") + struct.pack("<Ii", INT32, tensors),
            _string("split.count") + struct.pack("<IH", UINT16, shards),
        )
    )


def _keys_of(path: Path, end: int) -> bytes:
    with path.open("rb") as file:
        return file.read(end)[OPENING.size :]


def _padding(size: int) -> bytes:
    return bytes(-size % USUAL_ALIGNMENT)


def _padded_size(tensor: TensorEntry) -> int:
    size = stored_bytes(tensor.shape, tensor.type)
    return size + len(_padding(size))


def _file(keys: bytes, key_count: int, tensors: Sequence[Placed]) -> Iterator[bytes]:
    entries, offset = [], 0
    for _, tensor in tensors:
        place = struct.pack(f"<I{len(tensor.shape)}QIQ", len(tensor.shape), *tensor.shape[::-1], tensor.type, offset)
        entries.append(_string(tensor.name) + place)
        offset += _padded_size(tensor)
    header = b"".join((OPENING.pack(b"GGUF", VERSION, len(tensors), key_count), keys, *entries))
    yield header + _padding(len(header))
    for path, tensor in tensors:
        size = stored_bytes(tensor.shape, tensor.type)
        with path.open("rb") as file:
            file.seek(tensor.offset)
            for start in range(0, size, BLOCK_BYTES):
                yield file.read(min(BLOCK_BYTES, size - start))
        yield _padding(size)

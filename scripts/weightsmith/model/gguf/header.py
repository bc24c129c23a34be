"""Reads a GGUF file's header. Needs no numpy, so the host can describe a result with it.

`gguf.GGUFReader` takes many seconds and hundreds of megabytes to open a file with a large
vocabulary, and trusts every count in it.
"""

import struct
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

from weightsmith.base.errors import UserError
from weightsmith.model.gguf.tensor_types import TYPE_LAYOUTS, stored_bytes
from weightsmith.model.names import Shape

# Real files have under 100 keys, 2,000 tensors, a million array items and a header of 16 MB.
MAX_KEYS = 4096
MAX_TENSORS = 65536
MAX_ARRAY_ITEMS = 1 << 22
MAX_HEADER_BYTES = 128 << 20
MAX_DIMENSIONS = 4
USUAL_ALIGNMENT = 32
USUAL_STRING_BYTES, PIECE_BYTES = 32, 1 << 16
LENGTH = struct.Struct("<Q")
# By the numbers that GGUF gives the types of values.
STRING, ARRAY = 8, 9
SCALAR_CODES = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}


@dataclass(frozen=True)
class TensorEntry:
    name: str
    type: int
    shape: Shape
    """In numpy's order, which is the reverse of the file's."""
    offset: int


@dataclass(frozen=True)
class Layout:
    metadata: dict[str, Any]
    tensors: list[TensorEntry]
    """In the order of their data."""
    keys_end: int
    """Where in the file the metadata ends."""
    key_places: dict[str, slice]
    """Where in the file each key lies, with its value."""


class _Reader:
    def __init__(self, handle: BinaryIO, path: Path) -> None:
        self._handle, self._path = handle, path
        self.file_size = path.stat().st_size
        self.position = 0
        self._items_left = MAX_ARRAY_ITEMS

    def damaged(self, fault: str) -> UserError:
        return UserError(f"{self._path.name}: cut off or damaged: {fault}. Download it again.")

    def take(self, count: int) -> bytes:
        self.position += count
        if self.position > MAX_HEADER_BYTES:
            raise self.damaged(f"its header runs past the limit of {MAX_HEADER_BYTES} bytes")
        if self.position > self.file_size:
            raise self.damaged(f"its header runs past its {self.file_size} bytes")
        return self._handle.read(count)

    def integer(self, width: int) -> int:
        return int.from_bytes(self.take(width), "little")

    def count(self, width: int, most: int, what: str) -> int:
        if (count := self.integer(width)) > most:
            raise self.damaged(f"it claims {count} {what}, past the limit of {most}")
        return count

    def string(self) -> str:
        try:
            return self.take(self.integer(8)).decode()
        except UnicodeDecodeError:
            raise self.damaged("a string in its header is not UTF-8") from None

    def value(self) -> Any:
        kind = self.integer(4)
        if kind != ARRAY:
            return self._values(kind, 1)[0]
        kind, count = self.integer(4), self.count(8, self._items_left, "array items")
        self._items_left -= count
        return self._values(kind, count)

    def _values(self, kind: int, count: int) -> list[Any]:
        if kind == STRING:
            return self._strings(count)
        if kind not in SCALAR_CODES:
            raise self.damaged("a value has an unknown type, or is an array of arrays")
        layout = struct.Struct(f"<{count}{SCALAR_CODES[kind]}")
        return list(layout.unpack(self.take(layout.size)))

    def _strings(self, count: int) -> list[str]:
        """A vocabulary has half a million, so they are cut from large pieces of the file."""
        strings: list[str] = []
        while left := count - len(strings):
            piece = self._handle.read(min(left * USUAL_STRING_BYTES, PIECE_BYTES, MAX_HEADER_BYTES - self.position))
            used, size, length_at = 0, len(piece), LENGTH.unpack_from
            with suppress(struct.error, UnicodeDecodeError):
                for _ in range(left - 1):
                    if (end := used + 8 + length_at(piece, used)[0]) > size:
                        break
                    strings.append(piece[used + 8 : end].decode())
                    used = end
            self.position = self._handle.seek(self.position + used)
            # The last one, the one that the piece ends in, or one with a fault to report.
            strings.append(self.string())
        return strings

    def tensor(self) -> TensorEntry:
        name = self.string()
        shape = tuple(reversed([self.integer(8) for _ in range(self.count(4, MAX_DIMENSIONS, "dimensions"))]))
        kind, offset = self.integer(4), self.integer(8)
        if kind not in TYPE_LAYOUTS:
            raise self.damaged(f"{name} has the unknown type {kind}")
        if not shape or 0 in shape or shape[-1] % TYPE_LAYOUTS[kind].block_values:
            raise self.damaged(f"{name} has the shape {shape}, which its type can't hold")
        return TensorEntry(name, kind, shape, offset)


def read_header(path: Path) -> tuple[dict[str, Any], list[TensorEntry]]:
    """Returns a file's keys, and its tensors in the order of their data."""
    layout = read_layout(path)
    return layout.metadata, layout.tensors


def read_layout(path: Path) -> Layout:
    """Reads the header, and refuses one that is damaged or describes more than the file holds."""
    with path.open("rb") as handle:
        header = _Reader(handle, path)
        if header.take(4) != b"GGUF":
            raise header.damaged("it does not start with `GGUF`")
        if (version := header.integer(4)) not in (2, 3):
            raise UserError(f"{path.name}: GGUF version {version}. Use a little-endian file of version 2 or 3.")
        tensor_count, key_count = header.count(8, MAX_TENSORS, "tensors"), header.count(8, MAX_KEYS, "keys")
        metadata, key_places = {}, {}
        for _ in range(key_count):
            key_start, key = header.position, header.string()
            metadata[key] = header.value()
            key_places[key] = slice(key_start, header.position)
        keys_end = header.position
        entries = [header.tensor() for _ in range(tensor_count)]
    alignment = metadata.get("general.alignment", USUAL_ALIGNMENT)
    if type(alignment) is not int or alignment < 1:
        raise header.damaged("its alignment is not a positive number")
    start = end = header.position + -header.position % alignment
    tensors = {}
    for entry in sorted(entries, key=lambda entry: entry.offset):
        if start + entry.offset < end:
            raise header.damaged(f"{entry.name} overlaps another tensor")
        tensors[entry.name] = replace(entry, offset=start + entry.offset)
        end = start + entry.offset + stored_bytes(entry.shape, entry.type)
    if len(metadata) != key_count or len(tensors) != tensor_count:
        raise header.damaged("a key or a tensor name occurs twice")
    if tensors and end > header.file_size:
        raise header.damaged(f"its header describes {end} bytes and the file has {header.file_size}")
    return Layout(metadata, list(tensors.values()), keys_end, key_places)

"""Writes a GGUF file's tensors a block of rows at a time. The library would want each one whole."""

import struct
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import gguf
from gguf import GGMLQuantizationType as TensorType
from gguf import GGUFValueType as ValueType
from gguf import LlamaFileType as FileType
from gguf import WriterState

from weightsmith.base.outputs import HashedFile
from weightsmith.base.step import Progress
from weightsmith.model.gguf.header import SCALAR_CODES
from weightsmith.model.gguf.tensor_types import stored_bytes
from weightsmith.model.tensors import F32, Tensor, encoded_blocks
from weightsmith.targets.gguf.encoding import encode
from weightsmith.targets.gguf.kept import holds, kept_blocks

TYPES = {
    "f32": (TensorType.F32, FileType.ALL_F32),
    "f16": (TensorType.F16, FileType.MOSTLY_F16),
    "bf16": (TensorType.BF16, FileType.MOSTLY_BF16),
    "q8_0": (TensorType.Q8_0, FileType.MOSTLY_Q8_0),
}


class Writer(gguf.GGUFWriter):
    def open_output_file(self, path: Path | None = None) -> None:
        """Opens the writer's own path as a file that is hashed while it is written."""
        assert self.path is not None
        self.fout, self.state = [HashedFile(self.path)], WriterState.EMPTY  # type: ignore[list-item]

    def _pack_val(self, val: Any, vtype: ValueType, add_vtype: bool, sub_type: ValueType | None = None) -> bytes:
        """The library takes two seconds over the half million items of Llama 3's vocabulary."""
        if vtype != ValueType.ARRAY or sub_type is not None or not val:
            return super()._pack_val(val, vtype, add_vtype, sub_type)
        kind = ValueType.get_type(val[0])
        if kind == ValueType.STRING:
            items = b"".join([len(text).to_bytes(8, "little") + text for text in map(str.encode, val)])
        else:
            items = struct.pack(f"<{len(val)}{SCALAR_CODES[kind]}", *val)
        opening = struct.pack("<I", vtype) if add_vtype else b""
        return opening + struct.pack("<IQ", kind, len(val)) + items


def write_file(writer: Writer, tensors: Mapping[str, tuple[Tensor, TensorType]], label: str, threads: int) -> None:
    """Writes the tensors, each in its type, and closes the file. Takes a writer that has its path and all its keys."""
    for name, (tensor, stored) in tensors.items():
        writer.add_tensor_info(name, tensor.shape, F32, stored_bytes(tensor.shape, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    assert writer.fout is not None
    handle, progress = writer.fout[0], Progress(f"writing {label}", len(tensors))
    writer.write_padding(handle, handle.tell())
    for tensor, stored in tensors.values():
        if holds(stored.name, tensor, threads):
            blocks = kept_blocks(tensor, stored.name, threads)
        else:
            blocks = encoded_blocks(tensor, partial(encode, kind=stored, origin=tensor.origin), threads)
        for block in blocks:
            handle.write(block.data)
        writer.write_padding(handle, handle.tell())
        progress.advance()
    writer.close()

"""Writes a GGUF file's tensors a block of rows at a time. The library would want each one whole."""

from collections.abc import Mapping
from functools import partial

import gguf
from gguf import GGMLQuantizationType as TensorType
from gguf import LlamaFileType as FileType

from weightsmith.model.gguf.file import stored_bytes
from weightsmith.model.tensors import F32, Tensor, encoded_blocks
from weightsmith.step import Progress
from weightsmith.targets.gguf.encoding import encode

TYPES = {
    "f32": (TensorType.F32, FileType.ALL_F32),
    "f16": (TensorType.F16, FileType.MOSTLY_F16),
    "bf16": (TensorType.BF16, FileType.MOSTLY_BF16),
    "q8_0": (TensorType.Q8_0, FileType.MOSTLY_Q8_0),
}


def write_file(
    writer: gguf.GGUFWriter, tensors: Mapping[str, tuple[Tensor, TensorType]], label: str, threads: int
) -> None:
    """Takes a writer that has its path and all its keys."""
    for name, (tensor, stored) in tensors.items():
        writer.add_tensor_info(name, tensor.shape, F32, stored_bytes(tensor.shape, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    assert writer.fout is not None
    handle, progress = writer.fout[0], Progress(f"writing {label}", len(tensors))
    writer.write_padding(handle, handle.tell())
    for tensor, stored in tensors.values():
        for block in encoded_blocks(tensor, partial(encode, kind=stored, origin=tensor.origin), threads):
            handle.write(block.data)
        writer.write_padding(handle, handle.tell())
        progress.advance()
    writer.close()

"""The step that writes a calibrated GGUF: the lossless file's keys, the plan's types and the quantiser's codes."""

import math
import shutil
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_VERSION, GGUF_VERSION
from gguf import GGMLQuantizationType as TensorType
from gguf import GGUFValueType as ValueType

from weightsmith.base.errors import listing
from weightsmith.base.outputs import HashedFile
from weightsmith.base.step import Job, Progress
from weightsmith.model.gguf.file import FLOAT_TYPES, StoredTensor
from weightsmith.model.gguf.grids import CALIBRATED_KEY, GRIDS
from weightsmith.model.gguf.header import USUAL_ALIGNMENT, Layout, read_layout
from weightsmith.model.gguf.names import MODEL_FILE
from weightsmith.model.gguf.projector import find_projector
from weightsmith.model.gguf.tensor_types import stored_bytes
from weightsmith.model.names import Shape
from weightsmith.model.quantized import PLAN, QUANTIZED, Rounded, stored_runs
from weightsmith.model.slices import stacked
from weightsmith.model.tensors import Array, Tensor, encoded_blocks, file_tensor
from weightsmith.records.notes import StepNotes, leave_notes
from weightsmith.targets.gguf.blocks import pack_rows
from weightsmith.targets.gguf.encoding import encode
from weightsmith.targets.gguf.file_types import FileTypes, read_types
from weightsmith.targets.gguf.ggml import round_plainly
from weightsmith.targets.gguf.kept import holds, kept_blocks

BYTE = np.dtype(np.uint8)


def run(job: Job) -> None:
    """Writes the model's file, copies any projector beside it, and names the tensors that have no codes."""
    lossless, types = job.inputs / "artifact" / MODEL_FILE, read_types(job.inputs / PLAN)
    leave_notes(pack(lossless, types, job.inputs / QUANTIZED, job.output / MODEL_FILE, job.threads))
    if projector := find_projector(job.inputs / "artifact"):
        shutil.copyfile(projector, job.output / projector.name)


def pack(lossless: Path, types: FileTypes, quantized: Path, path: Path, threads: int) -> StepNotes:
    """Writes each tensor in its type: from its codes where it has any, and else from the lossless file."""
    layout, codes = read_layout(lossless), stored_runs(quantized)
    sources = {
        each.name: StoredTensor(each.name, TensorType(each.type), each.shape, lossless, each.offset)
        for each in layout.tensors
    }
    progress = Progress(f"writing {types.label.lower()}", len(types.tensors))
    with HashedFile(path) as file:
        file.write(_header(lossless, layout, types))
        for name, type_name in types.tensors.items():
            source, kind = sources[name], TensorType[type_name]
            file.write(_padding(file.tell()))
            if name in codes:
                blocks = encoded_blocks(_packed(source, codes[name], kind), np.asarray, threads)
            else:
                blocks = _without_codes(source, kind, threads)
            for block in blocks:
                file.write(block.data)
            progress.advance()
        file.write(_padding(file.tell()))
    on_grids = [name for name, type_name in types.tensors.items() if type_name in GRIDS]
    plain = [name for name in on_grids if name not in codes]
    warning = (
        f"{len(plain)} of {len(on_grids)} tensors are rounded plainly, since the converter computes their values, and "
        f"so the source has no such matrix to calibrate: {listing(plain, 3)}."
    )
    return StepNotes(warnings=[warning] if plain else [], nothing_calibrated=not codes)


def _packed(source: StoredTensor, runs: Sequence[Mapping[str, Tensor]], kind: TensorType) -> Tensor:
    """Returns the codes as a matrix of bytes, which are packed as they are read."""
    rows, width = _as_matrix(source.shape)
    if sum(run["codes"].shape[0] for run in runs) != rows or any(run["codes"].shape[1] != width for run in runs):
        raise ValueError(f"The codes of {source.name} do not fill its shape {source.shape}.")

    def read(run: Mapping[str, Tensor], start: int, stop: int) -> Array:
        return pack_rows(Rounded(**{part: tensor.read(start, stop) for part, tensor in run.items()}), kind.name)

    row_bytes = stored_bytes((width,), kind)
    return stacked([Tensor((run["codes"].shape[0], row_bytes), BYTE, partial(read, run), source.name) for run in runs])


def _without_codes(source: StoredTensor, kind: TensorType, threads: int) -> Iterator[Array]:
    """Yields any codes that the tensor already has, or what llama-quantize writes without an importance matrix."""
    rows, width = _as_matrix(source.shape)
    if kind == source.type:
        as_bytes = file_tensor(source.path, source.offset, (rows, stored_bytes((width,), kind)), BYTE, source.name)
        return encoded_blocks(as_bytes, np.asarray, threads)
    values = replace(source, shape=(rows, width)).decoded()
    if holds(kind.name, values, threads):
        return kept_blocks(values, kind.name, threads)
    rounding = encode if kind in (*FLOAT_TYPES, TensorType.Q8_0) else round_plainly
    return encoded_blocks(values, partial(rounding, kind=kind, origin=source.name), threads)


def _as_matrix(shape: Shape) -> tuple[int, int]:
    return math.prod(shape[:-1]), shape[-1]


def header_bytes(lossless: Path) -> int:
    """Returns where the first tensor starts in a file that is written from this one, whatever its types."""
    layout = read_layout(lossless)
    types = FileTypes("Q8_0", {each.name: TensorType(each.type).name for each in layout.tensors})
    size = len(_header(lossless, layout, types))
    return size + len(_padding(size))


def _header(lossless: Path, layout: Layout, types: FileTypes) -> bytes:
    """Returns llama-quantize's header, with our key in the place of those on an importance matrix."""
    own_values = {
        "general.quantization_version": struct.pack("<II", ValueType.UINT32, GGML_QUANT_VERSION),
        "general.file_type": struct.pack("<II", ValueType.UINT32, types.file_type),
        CALIBRATED_KEY: struct.pack("<I?", ValueType.BOOL, True),
    }
    with lossless.open("rb") as file:
        theirs = file.read(layout.keys_end)
    # As bytes, since the values that were read have lost their types.
    keys = [theirs[place] for key, place in layout.key_places.items() if key not in own_values]
    keys += [_string(key) + value for key, value in own_values.items()]
    shapes, entries, offset = {each.name: each.shape for each in layout.tensors}, [], 0
    for name, type_name in types.tensors.items():
        sizes, kind = list(reversed(shapes[name])), TensorType[type_name]
        while len(sizes) > 1 and sizes[-1] == 1:
            sizes.pop()
        entries.append(_string(name) + struct.pack(f"<I{len(sizes)}QIQ", len(sizes), *sizes, kind, offset))
        offset += stored_bytes(shapes[name], kind)
        offset += len(_padding(offset))
    return b"".join([struct.pack("<4sIQQ", b"GGUF", GGUF_VERSION, len(entries), len(keys)), *keys, *entries])


def _string(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _padding(position: int) -> bytes:
    return bytes(-position % USUAL_ALIGNMENT)

"""The step that writes the quantiser's codes into llama-quantize's file, which keeps its mix of types."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np

from weightsmith.base.step import Job
from weightsmith.model.gguf.file import read_gguf
from weightsmith.model.gguf.grids import GRIDS
from weightsmith.model.gguf.names import MODEL_FILE, gguf_name, is_interleaved
from weightsmith.model.grid import Grid
from weightsmith.model.native import read_checkpoint
from weightsmith.model.quantized import QUANTIZED, from_coded, read_grid, read_quantized
from weightsmith.model.slices import fused
from weightsmith.model.spec import Spec
from weightsmith.model.tensors import F16, Array, encoded_blocks, halves_to_pairs


def run(job: Job) -> None:
    for path in (job.inputs / "artifact").iterdir():
        shutil.copyfile(path, job.output / path.name)
    pack(job.output / MODEL_FILE, read_checkpoint(job.inputs / "checkpoint").spec, job.inputs / QUANTIZED, job.threads)


def pack(path: Path, spec: Spec, quantized: Path, threads: int) -> None:
    grid, places = read_grid(quantized), read_gguf(path).tensors
    with path.open("r+b") as file:
        for name, tensor in fused(spec, read_quantized(quantized)).items():
            place = places[gguf_name(name)]
            if GRIDS.get(place.type.name) == grid:
                in_order = halves_to_pairs(tensor, spec.head_dim) if is_interleaved(spec, name) else tensor
                file.seek(place.offset)
                for block in encoded_blocks(in_order, partial(_blocks, grid), threads):
                    file.write(block.data)


def _blocks(grid: Grid, rows: Array) -> Array:
    """The scale, any minimum, any fifth bits, and then the first half of the codes in the low nibbles."""
    rounded = from_coded(rows, grid.group, F16)
    codes, half = rounded.codes.reshape(-1, grid.group), grid.group // 2
    parts = [rounded.scales.reshape(-1, 1).view(np.uint8)]
    if grid.offset == "minimum":
        parts.append(rounded.offsets.astype(F16).reshape(-1, 1).view(np.uint8))
    if grid.bits == 5:
        parts.append(np.packbits(codes >> 4, axis=1, bitorder="little"))
    return np.concatenate([*parts, (codes[:, :half] & 15) | (codes[:, half:] << 4)], axis=1)

"""The step that writes the quantiser's codes into llama-quantize's file, which keeps its mix of types."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np

from weightsmith.base.errors import listing
from weightsmith.base.step import Job
from weightsmith.model.gguf.file import read_gguf
from weightsmith.model.gguf.grids import GRIDS, TABLES_AND_HEAD
from weightsmith.model.gguf.names import MODEL_FILE
from weightsmith.model.grid import Grid, matches_any
from weightsmith.model.quantized import QUANTIZED, from_coded, read_plan, read_quantized
from weightsmith.model.tensors import F16, Array, encoded_blocks
from weightsmith.records.notes import StepNotes, leave_notes


def run(job: Job) -> None:
    """Copies the artifact with our codes in its matrices, and names those that have none."""
    for path in (job.inputs / "artifact").iterdir():
        shutil.copyfile(path, job.output / path.name)
    leave_notes(pack(job.output / MODEL_FILE, job.inputs / QUANTIZED, job.threads))


def pack(path: Path, quantized: Path, threads: int) -> StepNotes:
    """Overwrites each tensor that has the grid's type and codes. Returns notes on those that lack only the codes."""
    grid, codes = next(iter(read_plan(quantized).values()), None), read_quantized(quantized)
    on_grid = [place for place in read_gguf(path).tensors.values() if grid and GRIDS.get(place.type.name) == grid]
    with path.open("r+b") as file:
        for place in (place for place in on_grid if place.name in codes):
            file.seek(place.offset)
            for block in encoded_blocks(codes[place.name], partial(_blocks, GRIDS[place.type.name]), threads):
                file.write(block.data)
    names = [each.name for each in on_grid if not matches_any(each.name.removesuffix(".weight"), TABLES_AND_HEAD)]
    plain = [name for name in names if name not in codes]
    warning = (
        f"{len(plain)} of {len(names)} tensors are rounded plainly by llama-quantize, since the source multiplies by "
        f"no such matrix while it reads the calibration text: {listing(plain, 3)}."
    )
    return StepNotes(warnings=[warning] if plain else [], nothing_calibrated=len(plain) == len(names))


def _blocks(grid: Grid, rows: Array) -> Array:
    """Returns ggml's blocks: the scale, any minimum, any fifth bits, and the codes, their first half low."""
    rounded = from_coded(rows, grid.group, F16)
    codes, half = rounded.codes.reshape(-1, grid.group), grid.group // 2
    parts = [rounded.scales.reshape(-1, 1).view(np.uint8)]
    if grid.offset == "minimum":
        parts.append(rounded.offsets.astype(F16).reshape(-1, 1).view(np.uint8))
    if grid.bits == 5:
        parts.append(np.packbits(codes >> 4, axis=1, bitorder="little"))
    return np.concatenate([*parts, (codes[:, :half] & 15) | (codes[:, half:] << 4)], axis=1)

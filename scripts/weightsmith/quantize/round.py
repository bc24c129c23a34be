"""The step that rounds a model onto a grid, guided by the moments of its calibration text."""

import multiprocessing
import os
import re
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

from weightsmith.base.errors import UserError, listing
from weightsmith.base.jsonfiles import write_json
from weightsmith.base.step import Job, Progress
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.grid import Grid, Scheme, read_scheme
from weightsmith.model.names import EMBEDDING, HEAD
from weightsmith.model.native import Model, read_with_family
from weightsmith.model.projections import projections_by_input, with_experts_apart
from weightsmith.model.quantized import GRID_FILE, PARTS, Rounded, save_rounded
from weightsmith.model.slices import stacked, unfused
from weightsmith.model.tensors import F32, Array, Tensor, widened
from weightsmith.quantize.gptq import Gptq
from weightsmith.quantize.hessians import Hessians
from weightsmith.records.notes import StepNotes, leave_notes
from weightsmith.targets.floats import narrowed_block

ROWS_AT_ONCE = 2048
# A tied embedding is looked up too, and there an error counts alike in all directions.
TIED_DAMPING = 0.02
# A row whose RMS error is a larger share of its RMS is rounded again with more damping, which in the end is plain
# rounding. So the gate can tell every row from a damaged one.
FARTHEST = 0.4
DAMPINGS = (0, 0.1, 1, 1e6)
LOOKED_UP = "embedding"


def run(job: Job) -> None:
    scheme, model = read_scheme(job.params), read_with_family(job.inputs / "checkpoint")
    write_json(job.output / GRID_FILE, asdict(scheme.grid))
    tasks = covered_matrices(model, scheme)
    leave_notes(measurement_notes(tasks, job.inputs / "hessians", is_native=isinstance(model, Model)))
    progress = Progress("rounding", len(tasks))
    work = partial(round_matrices, job.inputs, job.output, scheme.grid)
    # Processes with one thread each, since BLAS sums in another order with more.
    with (
        patch.dict(os.environ, OPENBLAS_NUM_THREADS="1"),
        ProcessPoolExecutor(job.threads, multiprocessing.get_context("spawn")) as pool,
    ):
        for _ in pool.map(work, tasks, tasks.values()):
            progress.advance()


def measurement_notes(tasks: Mapping[str, list[str]], moments: Path, *, is_native: bool) -> StepNotes:
    """Names the matrices whose input was never measured, since they get plain rounding."""
    inputs = [input_ for input_ in tasks if input_ != LOOKED_UP]
    plain = [name for input_ in inputs if not _key(moments, tasks[input_][0]) for name in tasks[input_]]
    if plain and is_native:
        raise UserError(
            f"The input of {listing(plain, 3)} was never measured, though every text passes through it. "
            "The cached measurements are incomplete: run again with `-R measure_hessians`."
        )
    total = sum(len(tasks[input_]) for input_ in inputs)
    warning = (
        f"{len(plain)} of {total} matrices are not calibrated, since no token of the text was seen to reach them: "
        f"{listing(plain, 3)}. If they are experts, a longer and more varied text may reach them."
    )
    return StepNotes(warnings=[warning] if plain else [], nothing_calibrated=len(plain) == total)


def _key(folder: Path, name: str) -> str | None:
    hessians, fused = Hessians(folder), name.replace("q_proj", "qkv_proj").replace("gate_proj", "gate_up_proj")
    stacked_name = re.sub(r"experts\.(\d+)\.(\w+)\.weight", r"experts.\2.\1", fused)
    return hessians.key(name) or hessians.key(fused) or hessians.key(stacked_name)


def covered_matrices(model: AnyModel, scheme: Scheme) -> dict[str, list[str]]:
    """By their input."""
    tensors, tied = _apart(model), isinstance(model, Model) and model.spec.tied
    if isinstance(model, Model):
        matrices = projections_by_input(tensors) | (
            {"head": [EMBEDDING]} if tied else {"head": [HEAD], LOOKED_UP: [EMBEDDING]}
        )
    else:
        matrices = projections_by_input(tensors)
    covered = {
        input_: [
            name for name in names if scheme.covers(name.removesuffix(".weight"), tensors[name].shape[1], tied=tied)
        ]
        for input_, names in matrices.items()
    }
    return {input_: names for input_, names in covered.items() if names}


@cache
def _tensors(checkpoint: Path) -> Mapping[str, Tensor]:
    return _apart(read_with_family(checkpoint))


def _apart(model: AnyModel) -> Mapping[str, Tensor]:
    return unfused(model.spec, model.tensors) if isinstance(model, Model) else with_experts_apart(model)


def round_matrices(inputs: Path, output: Path, grid: Grid, input_: str, names: list[str]) -> None:
    tensors = [_tensors((inputs / "checkpoint").absolute())[name] for name in names]
    joint = stacked(tensors)
    count, width = joint.shape
    whole = Rounded(np.empty(joint.shape, np.uint8), *np.empty((2, count, width // grid.group), F32))
    is_left = np.ones(count, bool)
    for damping in DAMPINGS:
        # An embedding has none, and neither has an expert that the text never reached.
        key = _key(inputs / "hessians", names[0])
        moments = Hessians(inputs / "hessians").read(key) if key else np.eye(width, dtype=F32)
        gptq = Gptq(moments, grid, damping + (TIED_DAMPING if names == [EMBEDDING] else 0))
        _round_rows(joint, gptq, grid, is_left, whole)
        del gptq, moments
        if not is_left.any():
            break
    bounds = np.cumsum([tensor.shape[0] for tensor in tensors])[:-1]
    pieces = zip(*(np.split(getattr(whole, part), bounds) for part in PARTS), strict=True)
    save_rounded(output / f"{input_}.safetensors", {n: Rounded(*each) for n, each in zip(names, pieces, strict=True)})


def _round_rows(matrix: Tensor, gptq: Gptq, grid: Grid, is_left: Array, whole: Rounded) -> None:
    """Fills in the rows that are left, and leaves those that have moved too far."""
    for start in range(0, len(is_left), ROWS_AT_ONCE):
        stop = min(start + ROWS_AT_ONCE, len(is_left))
        if (chosen := np.flatnonzero(is_left[start:stop])).size:
            rows = widened(matrix.read(start, stop)[chosen])
            # A weight that the scales' type can't hold would overflow once it is dequantised.
            narrowed_block(rows, np.dtype(grid.scale_type), matrix.origin, "Ask for a target with a wider float type.")
            rounded = gptq.round(rows)
            for part in PARTS:
                getattr(whole, part)[start + chosen] = getattr(rounded, part)
            errors, sizes = (np.linalg.norm(each, axis=1) for each in (rounded.values(grid) - rows, rows))
            is_left[start + chosen] = errors > FARTHEST * sizes

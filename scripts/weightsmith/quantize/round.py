"""The step that rounds a model's matrices onto a grid with GPTQ, from the Hessians of its calibration text."""

import multiprocessing
import os
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import numpy as np

from weightsmith.base.errors import UserError, listing
from weightsmith.base.step import Job, Progress
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.model.grid import Grid, Scheme, read_scheme
from weightsmith.model.names import EMBEDDING, HEAD
from weightsmith.model.projections import projection_map
from weightsmith.model.quantized import PARTS, Rounded, part_name, save_plan, save_rounded
from weightsmith.model.slices import stacked
from weightsmith.model.tensor_map import MAP, Indices, Piece, TensorMap, by_expert, piece_tensor, read_map
from weightsmith.model.tensors import F32, Array, Tensor, all_finite, widened
from weightsmith.quantize.gptq import Gptq
from weightsmith.quantize.hessians import Hessians, read_hessian
from weightsmith.records.notes import StepNotes, leave_notes

ROWS_AT_ONCE = 2048
# A tied embedding is looked up too, and there an error counts alike in all directions.
TIED_DAMPING = 0.02
# A row whose RMS error is a larger share of its RMS is rounded again with more damping, and in the end plainly. So the
# gate can tell every row from a damaged one.
FARTHEST = 0.4
DAMPINGS = (0, 0.1, 1)


@dataclass(frozen=True)
class Task:
    """Rows that read the same input in the same order, so that one factor of its Hessian serves them all."""

    hessian: str | None
    """Its key. A table that is only looked up has none, and neither has an expert that the text never reached."""
    columns: Indices
    pieces: dict[str, Piece] = field(default_factory=dict)
    """By the names under which their codes are stored."""


def run(job: Job) -> None:
    """Writes the codes of each matrix that the scheme covers."""
    scheme = read_scheme(job.params)
    tasks, notes = plan_rounding(job.inputs, scheme)
    save_uniform_plan(job.output, tasks, scheme)
    leave_notes(notes)
    progress = Progress("rounding", len(tasks))
    # For the workers, since BLAS sums in another order with more threads.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(job.threads, multiprocessing.get_context("spawn")) as pool:
        for _ in pool.map(partial(round_task, job.inputs, job.output, scheme.grid), range(len(tasks)), tasks):
            progress.advance()


def save_uniform_plan(output: Path, tasks: list[Task], scheme: Scheme) -> None:
    """Notes beside the codes that all of them lie on the scheme's grid."""
    save_plan(output, {name.partition("#")[0]: scheme.grid for task in tasks for name in task.pieces}, scheme.wide)


def plan_rounding(inputs: Path, scheme: Scheme) -> tuple[list[Task], StepNotes]:
    """Returns the work, and notes that name the matrices which get plain rounding for want of a Hessian.

    Where the target's converter has given a map, the matrices are rounded as it lays them out, so that the groups are
    the file's even where it reorders columns. That converter then keeps the tensors of which nothing was measured.
    """
    tensors, hessians = _tensors((inputs / "checkpoint").resolve()), Hessians(inputs / "hessians")
    has_map = (inputs / MAP).exists()
    covered = _covered(read_map(inputs / MAP) if has_map else projection_map(tensors), scheme, tensors)
    tasks: dict[object, Task] = {}
    measured, plain = 0, []
    for name, mapped in covered.items():
        parts = [part for piece in mapped.pieces for part in by_expert(piece, tensors)]
        keys = [_hessian_of(piece, expert, tensors, hessians) for expert, piece in parts]
        if has_map and not any(keys):
            continue
        for number, (key, (expert, piece)) in enumerate(zip(keys, parts, strict=True)):
            stored_as = part_name(name, number) if len(parts) > 1 else name
            tasks.setdefault((key or stored_as, piece.columns), Task(key, piece.columns)).pieces[stored_as] = piece
            if key:
                measured += 1
            elif piece.source != EMBEDDING:
                plain.append(piece.source if expert is None else f"expert {expert} of {piece.source}")
    if plain and not measured:
        raise UserError(
            f"The input of {listing(plain, 3)} was never measured, though every text passes through it. "
            "The cached measurements are incomplete: run again with `-R measure_hessians`."
        )
    warning = (
        f"{len(plain)} of {len(plain) + measured} matrices are not calibrated, since no token of the text was "
        f"seen to reach them: {listing(plain, 3)}. If they are experts, a longer and more varied text may reach them."
    )
    return list(tasks.values()), StepNotes(warnings=[warning] if plain else [], nothing_calibrated=not measured)


def _covered(tensor_map: TensorMap, scheme: Scheme, tensors: Mapping[str, Tensor]) -> TensorMap:
    return {
        name: mapped
        for name, mapped in tensor_map.items()
        if len(mapped.shape) > 1
        and scheme.covers(name.removesuffix(".weight"), mapped.shape[-1], tied=HEAD not in tensors)
    }


def _hessian_of(piece: Piece, expert: int | None, tensors: Mapping[str, Tensor], hessians: Hessians) -> str | None:
    """Returns the key, if the piece's columns are the inputs that were measured.

    They are not where the runtime multiplies from the other side, as llama.cpp does with DeepSeek's latent keys.
    """
    key = hessians.key(piece.source, expert)
    if key is None:
        return None
    inputs = tensors[piece.source].shape[-2 if piece.transposed else -1]
    return key if len(piece.columns) == inputs == hessians.width(key) else None


@cache
def _tensors(checkpoint: Path) -> Mapping[str, Tensor]:
    return read_any_checkpoint(checkpoint).tensors


def round_task(inputs: Path, output: Path, grid: Grid, number: int, task: Task) -> None:
    """Writes the task's codes to a file of their own."""
    parts = [piece_tensor(piece, _tensors((inputs / "checkpoint").resolve())) for piece in task.pieces.values()]
    rounding = _Rounding(stacked(parts), grid)
    if task.hessian:
        # A transposed expert's columns are counted through the whole stack.
        order = np.array(task.columns) % len(task.columns)
        tied_damping = TIED_DAMPING if EMBEDDING in task.pieces else 0
        for damping in DAMPINGS:
            if rounding.is_left.any():
                hessian = read_hessian(inputs / "hessians", task.hessian)
                if not isinstance(task.columns, range):
                    hessian = hessian[np.ix_(order, order)]
                rounding.round_rows_left(Gptq(hessian, grid, damping + tied_damping))
                del hessian
    if rounding.is_left.any():
        rounding.round_rows_left(Gptq.plain(len(task.columns), grid))
    bounds = np.cumsum([part.shape[0] for part in parts])[:-1]
    split = zip(*(np.split(getattr(rounding.result, part), bounds) for part in PARTS), strict=True)
    matrices = {name: Rounded(*each) for name, each in zip(task.pieces, split, strict=True)}
    save_rounded(output / f"{number}.safetensors", matrices)


class _Rounding:
    """A matrix's codes so far, and which of its rows have none yet or have moved too far."""

    def __init__(self, matrix: Tensor, grid: Grid) -> None:
        self._matrix, self._grid = matrix, grid
        count, width = matrix.shape
        self.result = Rounded(np.empty(matrix.shape, np.uint8), *np.empty((2, count, width // grid.group), F32))
        self.is_left = np.ones(count, bool)

    def round_rows_left(self, gptq: Gptq) -> None:
        for start in range(0, len(self.is_left), ROWS_AT_ONCE):
            stop = min(start + ROWS_AT_ONCE, len(self.is_left))
            if (chosen := np.flatnonzero(self.is_left[start:stop])).size:
                rows = widened(self._matrix.read(start, stop)[chosen])
                self._refuse_overflow(np.abs(rows).max(keepdims=True))
                rounded = gptq.round(rows)
                for part in PARTS:
                    getattr(self.result, part)[start + chosen] = getattr(rounded, part)
                errors, sizes = (np.linalg.norm(each, axis=1) for each in (rounded.values(self._grid) - rows, rows))
                self.is_left[start + chosen] = errors > FARTHEST * sizes

    def _refuse_overflow(self, largest: Array) -> None:
        """A weight that the scales' type can't hold would overflow once it is dequantised."""
        with np.errstate(over="ignore"):
            if not all_finite(largest.astype(self._grid.scale_type)):
                raise UserError(
                    f"{self._matrix.origin} holds {largest.item():.6g}, which {self._grid.scale_type} can't hold. "
                    "Ask for a target with a wider float type."
                )

"""The step that chooses each matrix's type, or takes the choice from a record."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from weightsmith.base.errors import UserError, readable_size
from weightsmith.base.jsonfiles import write_json
from weightsmith.base.step import Job, Progress
from weightsmith.model.gguf.header import TensorEntry, read_header
from weightsmith.model.gguf.names import COLUMNS, IMATRIX_FILE, MIX_FILE, MODEL_FILE, ROWS
from weightsmith.model.gguf.tensor_types import stored_bytes
from weightsmith.quantize.knapsack import Choice, least_loss
from weightsmith.records.notes import StepNotes, leave_notes
from weightsmith.targets.gguf.auto.ggml import Array, decoded, rounded
from weightsmith.targets.gguf.auto.room import Room, room_for
from weightsmith.targets.gguf.auto.types import TYPE_NUMBERS

SAMPLED_ROWS = 48
OPTION = "options.quantize.mix"


def run(job: Job) -> None:
    """Writes each matrix's type, and notes them for the record."""
    room = room_for(job)
    mix = _given(job.params["mix"], room) if "mix" in job.params else _search(room, job)
    write_json(job.output / MIX_FILE, mix)
    leave_notes(StepNotes(mix=[f"{name}={kind}" for name, kind in mix.items()]))


def _given(entries: list[str], room: Room) -> dict[str, str]:
    given = {name.strip(): kind.strip().upper() for name, _, kind in (entry.partition("=") for entry in entries)}
    if unknown := sorted(given.keys() - room.matrices.keys()):
        raise UserError(f"{OPTION}: this model has no matrix `{unknown[0]}`.")
    for name, matrix in room.matrices.items():
        if given.get(name) not in room.costs_of(matrix):
            raise UserError(f"{OPTION}: write {name}=TYPE, with one of {', '.join(room.costs_of(matrix))}.")
    if (excess := sum(room.costs_of(each)[given[name]] for name, each in room.matrices.items()) - room.size) > 0:
        raise UserError(f"{OPTION} takes {readable_size(excess)} more than options.quantize.fit allows.")
    return {name: given[name] for name in room.matrices}


def _search(room: Room, job: Job) -> dict[str, str]:
    imatrix, choices = job.inputs / "imatrix" / IMATRIX_FILE, {}
    measured = {each.name: _bytes_of(imatrix, each).view(np.float32) for each in read_header(imatrix)[1]}
    progress = Progress("trying each type on each tensor", len(room.matrices))
    with ThreadPoolExecutor(job.threads) as pool:
        choices_for = partial(_choices, job.inputs / "artifact" / MODEL_FILE, measured, room)
        found = pool.map(choices_for, room.matrices.values())
        for name, own in zip(room.matrices, found, strict=True):
            choices[name] = own
            progress.advance()
    return {name: choice.name for name, choice in least_loss(choices, room.size).items()}


def _bytes_of(path: Path, tensor: TensorEntry) -> Array:
    width = stored_bytes(tensor.shape[-1:], tensor.type)
    return np.memmap(path, np.uint8, "r", tensor.offset, (int(np.prod(tensor.shape[:-1])), width))


def _choices(path: Path, measured: dict[str, Array], room: Room, matrix: TensorEntry) -> list[Choice]:
    """Returns each type with the KL that it would add. A few rows stand for all, drawn by how much they matter."""
    columns, totals = np.array(measured[matrix.name + COLUMNS]), np.cumsum(measured[matrix.name + ROWS], dtype=float)
    drawn = np.searchsorted(totals, (np.arange(SAMPLED_ROWS) + 0.5) / SAMPLED_ROWS * totals[-1])
    values, experts = decoded(np.array(_bytes_of(path, matrix)[drawn]), matrix.type), drawn // matrix.shape[-2]

    def loss(kind: str) -> float:
        squares = 0.0
        for expert in np.unique(experts):
            rows, weights = values[experts == expert], columns[expert]
            errors = rounded(rows, TYPE_NUMBERS[kind], weights) - rows
            squares += np.average(np.square(errors).sum(axis=0), weights=weights)
        return float(totals[-1] / 2 * squares / SAMPLED_ROWS)

    return [Choice(kind, size, loss(kind)) for kind, size in room.costs_of(matrix).items()]

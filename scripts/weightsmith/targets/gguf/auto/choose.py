"""The step that chooses each matrix's type from the measured losses, or takes the choice from the config."""

import math
import statistics
from collections.abc import Mapping

from weightsmith.base.errors import UserError, readable_size
from weightsmith.base.jsonfiles import read_json, write_json
from weightsmith.base.step import Job
from weightsmith.model.gguf.header import TensorEntry
from weightsmith.model.gguf.names import LOSSES_FILE, MIX_FILE
from weightsmith.model.gguf.tensor_types import TYPE_LAYOUTS, TYPE_NUMBERS
from weightsmith.quantize.knapsack import Choice, least_loss
from weightsmith.quantize.options import FIT_OPTION, MIX_OPTION
from weightsmith.records.notes import StepNotes, leave_notes
from weightsmith.targets.gguf.auto.room import Room, room_for

Losses = Mapping[str, Mapping[str, float]]
"""For each tensor that was measured, the KL divergence that each type adds."""


def run(job: Job) -> None:
    """Writes each matrix's type, and notes them for the record."""
    room = room_for(job)
    if "mix" in job.params:
        mix = _given(job.params["mix"], room)
    else:
        mix = best_mix(room, read_json(job.inputs / "losses" / LOSSES_FILE))
    write_json(job.output / MIX_FILE, mix)
    leave_notes(StepNotes(mix=[f"{name}={kind}" for name, kind in mix.items()]))


def _given(entries: list[str], room: Room) -> dict[str, str]:
    given = {name.strip(): kind.strip().upper() for name, _, kind in (entry.partition("=") for entry in entries)}
    if unknown := sorted(given.keys() - room.matrices.keys()):
        raise UserError(f"{MIX_OPTION}: this model has no matrix `{unknown[0]}`.")
    for name, matrix in room.matrices.items():
        if given.get(name) not in room.costs_of(matrix):
            raise UserError(f"{MIX_OPTION}: write {name}=TYPE, with one of {', '.join(room.costs_of(matrix))}.")
    if (excess := sum(room.costs_of(each)[given[name]] for name, each in room.matrices.items()) - room.size) > 0:
        raise UserError(f"{MIX_OPTION} takes {readable_size(excess)} more than {FIT_OPTION} allows.")
    return {name: given[name] for name in room.matrices}


def best_mix(room: Room, losses: Losses) -> dict[str, str]:
    """Returns the types whose losses have the least sum within the room."""
    return {name: choice.name for name, choice in least_loss(choices_for(room, losses), room.size).items()}


def choices_for(room: Room, losses: Losses) -> dict[str, list[Choice]]:
    """Returns the size and the loss of each type that each matrix may get."""
    measured = {matrix: losses[name] for name, matrix in room.matrices.items() if name in losses}
    usual = {kind: _usual_loss(kind, measured) for kind in TYPE_NUMBERS}
    choices = {}
    for name, matrix in room.matrices.items():
        own, weights = measured.get(matrix, {}), math.prod(matrix.shape)
        sizes = room.costs_of(matrix)
        choices[name] = [Choice(kind, size, own.get(kind, usual[kind] * weights)) for kind, size in sizes.items()]
    return choices


def _usual_loss(kind: str, measured: Mapping[TensorEntry, Mapping[str, float]]) -> float:
    """Returns what a type loses for each weight of the median matrix, which stands in for an unmeasured one."""
    if same := [own[kind] / math.prod(matrix.shape) for matrix, own in measured.items() if kind in own]:
        return statistics.median(same)
    # No measured matrix can have this type. Each further bit leaves a quarter of the squared error.
    at_no_bits = [
        loss / math.prod(matrix.shape) * 4 ** _bits(other)
        for matrix, own in measured.items()
        for other, loss in own.items()
    ]
    return float(statistics.median(at_no_bits or [1]) / 4 ** _bits(kind))


def _bits(kind: str) -> float:
    layout = TYPE_LAYOUTS[TYPE_NUMBERS[kind]]
    return 8 * layout.block_bytes / layout.block_values

"""The step that finds the KL divergence that each type would add in each GGUF tensor, by rounding some of its rows."""

from collections import Counter, defaultdict
from concurrent.futures import Executor
from typing import Any

import gguf
import numpy as np

from weightsmith.base.jsonfiles import write_json
from weightsmith.base.step import Job, Progress
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.model.gguf.grids import GRIDS
from weightsmith.model.gguf.names import LOSSES_FILE
from weightsmith.model.tensor_map import MAP, read_map
from weightsmith.model.tensors import Array, widened
from weightsmith.quantize.gptq import Gptq, turns_of
from weightsmith.quantize.parts import Part, Parts
from weightsmith.quantize.search import KERNEL, Codec
from weightsmith.quantize.sensitivity import SENSITIVITY, Sensitivities
from weightsmith.quantize.streams import Streams
from weightsmith.quantize.windows import calibration_windows
from weightsmith.records.notes import leave_notes
from weightsmith.running.device import choose_device
from weightsmith.running.lockstep import Text
from weightsmith.running.products import Weight
from weightsmith.running.runner import Runner, load_runner
from weightsmith.running.workers import Workers
from weightsmith.targets.gguf.auto.types import types_for
from weightsmith.targets.gguf.head import head_among, head_noise

# An expert is one of many in its tensor, and a table is a large share of a small model.
SAMPLED_ROWS, SAMPLED_OF_EXPERT, SAMPLED_OF_TABLE = 24, 8, 256
# One order of the inputs serves all types: it keeps each group of 16 or 32 together, and the runs of a codebook.
GROUP = 32


def run(job: Job) -> None:
    """Writes the losses of each tensor that the calibration text reaches."""
    device, notes = choose_device("Calibration")
    with Workers(job.threads) as pool:
        runner = load_runner(job.inputs / "checkpoint", device)
        losses = _Trials(runner, job, pool).losses(calibration_windows(job.inputs, runner.context))
    of_head = losses.get(head_among(read_map(job.inputs / MAP)), {})
    for kind in of_head:
        of_head[kind] += head_noise(job.inputs, kind)
    write_json(job.output / LOSSES_FILE, losses)
    leave_notes(notes)


class _Trials:
    def __init__(self, runner: Runner, job: Job, pool: Executor) -> None:
        self._runner, self._pool = runner, pool
        matrices = {
            name: mapped
            for name, mapped in read_map(job.inputs / MAP).items()
            if len(mapped.shape) > 1 and types_for(name, mapped.shape[-1])
        }
        self._parts = Parts(matrices, read_any_checkpoint(job.inputs / "checkpoint").tensors)
        self._sensitivities = Sensitivities(job.inputs / SENSITIVITY)
        self._codecs = {kind: Codec(grid, job.inputs / KERNEL) for kind, grid in GRIDS.items()}
        self._losses: dict[str, Counter[str]] = defaultdict(Counter)
        self._tried: set[str] = set()

    def losses(self, windows: list[list[int]]) -> dict[str, dict[str, float]]:
        for table in self._runner.tables:
            if (hessian := self._sensitivities.of_table(table)) is not None:
                for part, outputs in self._parts.in_product(table, table.rows(False)):
                    gptq = Gptq(self._runner.placed(hessian), part.columns, GROUP, self._pool, keeps_runs=True)
                    self._try(part, outputs, table, gptq)
        streams = Streams(self._runner, windows, self._sensitivities, self._pool)
        progress = Progress("trying each type on each tensor", len(self._runner.layers))
        with streams.lockstep:
            streams.rounded = [streams.lockstep.start(Text(number), ids) for number, ids in enumerate(windows)]
            for stop in streams.stops(lambda _, rows: rows):
                for part, outputs in self._parts.in_product(stop.weight, stop.rows):
                    if part.stored_as not in self._tried:
                        self._try(part, outputs, stop.weight, stop.inputs.gptq(part.columns, GROUP, keeps_runs=True))
                progress.reach(streams.rounded[0].layers_done)
                del stop
        return {name: dict(own) for name, own in self._losses.items()}

    def _try(self, part: Part, outputs: Array, weight: Weight, gptq: Gptq) -> None:
        """A few rows stand for all, drawn by how much they matter."""
        self._tried.add(part.stored_as)
        of_rows = self._sensitivities.of_rows(weight)
        if of_rows is None or not (totals := np.cumsum(of_rows.numpy()[outputs], dtype=float))[-1]:
            return
        count = _sample_size(weight, self._runner)
        drawn = np.searchsorted(totals, (np.arange(count) + 0.5) / count * totals[-1])
        rows = np.concatenate([widened(part.matrix.read(place, place + 1)) for place in drawn.tolist()])
        turns = turns_of(self._sensitivities.of_outputs(weight, outputs), self._pool)
        share_left = np.mean([each.share_left for each in turns] or [1])

        def loss(kind: str) -> float:
            costs = gptq.costs(self._rounded(rows, kind, gptq) - rows)
            # An error in a weight that was scaled up counts for that much less.
            whole = totals[-1] / 2 * costs.mean() / part.piece.scale**2
            return float(whole * share_left if kind in GRIDS else whole)

        kinds = types_for(part.tensor, rows.shape[1])
        self._losses[part.tensor].update(dict(zip(kinds, self._pool.map(loss, kinds), strict=True)))

    def _rounded(self, rows: Array, kind: str, gptq: Gptq) -> Any:
        if kind in GRIDS:
            return self._codecs[kind].round(rows, gptq.feedback).values(GRIDS[kind])
        return gguf.dequantize(gguf.quantize(rows, gguf.GGMLQuantizationType[kind]), gguf.GGMLQuantizationType[kind])


def _sample_size(weight: Weight, runner: Runner) -> int:
    if any(weight is each for each in (runner.head, *runner.tables)):
        return SAMPLED_OF_TABLE
    return SAMPLED_ROWS if weight.stack is None else SAMPLED_OF_EXPERT

"""The step that rounds a model's matrices onto the grids of a target's plan, from the first layer to the head."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import torch

from weightsmith.base.errors import UserError, listing
from weightsmith.base.jsonfiles import Json
from weightsmith.base.step import Job, Progress
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.model.grid import Plan, read_scheme
from weightsmith.model.names import HEAD
from weightsmith.model.projections import projection_map
from weightsmith.model.quantized import PLAN, Rounded, read_decoded, read_plan, save_plan
from weightsmith.model.tensor_map import MAP, TensorMap, read_map, unchanged
from weightsmith.model.tensors import Array, Tensor, all_finite, widened
from weightsmith.quantize.finished import Finished, Method
from weightsmith.quantize.gptq import Gptq, Turns, empty_codes, put, round_rows, rows_of, turns_of
from weightsmith.quantize.kept import held_codes, lies_on
from weightsmith.quantize.parts import Part, Parts
from weightsmith.quantize.search import KERNEL, Codec
from weightsmith.quantize.sensitivity import SENSITIVITY, Sensitivities
from weightsmith.quantize.streams import Stop, Streams
from weightsmith.quantize.windows import calibration_windows
from weightsmith.records.notes import StepNotes, leave_notes
from weightsmith.running.device import choose_device
from weightsmith.running.lockstep import Text
from weightsmith.running.products import Weight
from weightsmith.running.runner import Runner, load_rough_runner
from weightsmith.running.tiles import for_each, tiles
from weightsmith.running.weights import as_loader
from weightsmith.running.workers import Workers

# A multiple of the blocks of the outputs' Hessian, so that none of those is cut.
ROWS_AT_ONCE = 8192
ROWS_DECODED_AT_ONCE = 128
# With more, bfloat16's own error is over a tenth of the rounding's, and the correction would chase it.
MOST_BITS_FOR_ROUGH_PRODUCTS = 5
# Of the activations, which a small model would otherwise spend a tenth of its time on writing.
SECONDS_BETWEEN_SAVES = 10.0


def run(job: Job) -> None:
    """Writes the codes of each matrix of the plan. What an interrupted run has left in the output is used."""
    device, notes = choose_device("Calibration")
    with Workers(job.threads) as pool:
        runner = load_rough_runner(job.inputs / "checkpoint", device)
        own = Quantiser(runner, job, pool).round_all(calibration_windows(job.inputs, runner.context))
    leave_notes(replace(own, artifact=notes.artifact, warnings=notes.warnings + own.warnings))


def plan_of(inputs: Path, params: Json, tensors: Mapping[str, Tensor]) -> tuple[Plan, TensorMap]:
    """Returns the target's plan and its map, or those for the one grid of a scheme.

    With a map the matrices are rounded as the converter lays them out, so the groups are the file's own.
    """
    if (inputs / PLAN).exists():
        plan, tensor_map = read_plan(inputs / PLAN), read_map(inputs / MAP)
    else:
        scheme, tensor_map = read_scheme(params), projection_map(tensors)
        plan = {
            name: scheme.grid
            for name, mapped in tensor_map.items()
            if scheme.covers(name.removesuffix(".weight"), mapped.shape[-1], tied=HEAD not in tensors)
        }
    return plan, {name: tensor_map[name] for name in plan}


class Quantiser:
    """One run of the step."""

    def __init__(self, runner: Runner, job: Job, pool: Executor) -> None:
        self._runner, self._job, self._pool = runner, job, pool
        self._tensors = read_any_checkpoint(job.inputs / "checkpoint").tensors
        self._plan, self._map = plan_of(job.inputs, job.params, self._tensors)
        if all(grid.bits > MOST_BITS_FOR_ROUGH_PRODUCTS for grid in self._plan.values()):
            runner.products.factor_type = torch.float32
        save_plan(job.output, self._plan, job.params.get("wide", ()))
        self._parts = Parts(self._map, self._tensors)
        self._finished = Finished(job.output, self._parts.all)
        self._sensitivities = Sensitivities(job.inputs / SENSITIVITY)

    def round_all(self, windows: list[list[int]]) -> StepNotes:
        """Rounds every part, and returns notes that name those which no token reached."""
        for part in self._left(self._parts.all):
            self._keep_if_on_grid(part)
        for table in self._runner.tables:
            self._round_table(table)
        if self._left(self._parts.all):
            self._round_layers(windows)
        for part in self._left(self._parts.all):
            self._round(part, "plain", None)
        self._finished.close()
        return self._notes()

    def _keep_if_on_grid(self, part: Part) -> None:
        grid = self._plan[part.tensor]
        if lies_on(part.matrix, grid, self._job.threads):
            self._save(part, "kept", lambda rows, _: held_codes(rows, grid))

    def _round_table(self, table: Weight) -> None:
        """An embedding comes first, so that the layers can make up for its error."""
        parts = self._left([part for part, _ in self._parts.in_product(table, table.rows(False))])
        if parts and (hessian := self._sensitivities.of_table(table)) is not None:
            for part in parts:
                grid, placed = self._plan[part.tensor], self._runner.placed(hessian)
                gptq = Gptq(placed, part.columns, grid.group, self._pool, keeps_runs=bool(grid.codebook))
                self._round(part, "calibrated", gptq)

    def _round_layers(self, windows: list[list[int]]) -> None:
        streams = Streams(self._runner, windows, self._sensitivities, self._pool)
        progress = Progress("rounding", len(self._runner.layers))
        with streams.lockstep:
            passed, saved_at = self._start(streams, windows), monotonic()
            for stop in streams.stops(self._as_rounded):
                texts = [*streams.source, *streams.rounded]
                if (done := texts[0].layers_done) > passed and all(text.layers_done == done for text in texts):
                    progress.reach(passed := done)
                    if monotonic() - saved_at >= SECONDS_BETWEEN_SAVES:
                        self._finished.save_activations(done, [text.last_output for text in texts])
                        saved_at = monotonic()
                for part, outputs in self._parts.in_product(stop.weight, stop.rows):
                    if self._left([part]):
                        self._round_in_product(part, outputs, stop)
                # Its activations are the largest thing in memory.
                del stop

    def _start(self, streams: Streams, windows: list[list[int]]) -> int:
        """Starts the texts in both models, behind the layers that an earlier run has finished. Returns how many."""
        layers, outputs = self._finished.read_activations(self._runner.products.device)
        if layers and streams.lockstep.can_skip(layers, windows[0]):
            print(f"Going on after layer {layers}.", flush=True)
        else:
            layers, outputs = 0, [None] * 2 * len(windows)

        def started(last_outputs: list[Any]) -> list[Text]:
            pairs = enumerate(zip(windows, last_outputs, strict=True))
            return [streams.lockstep.start(Text(number, layers, last), ids) for number, (ids, last) in pairs]

        streams.source, weights = started(outputs[: len(windows)]), dict(self._runner.weights)
        self._runner.weights.update(self._rounded_tables())
        streams.rounded = started(outputs[len(windows) :])
        self._runner.weights.update(weights)
        return layers

    def _rounded_tables(self) -> dict[str, Any]:
        sources, rounded = [table.matrices[0].name for table in self._runner.tables], read_decoded(self._job.output)
        return {
            source: as_loader(tensor)
            for name, tensor in rounded.items()
            for source in sources
            if self._map[name] == unchanged(source, self._tensors[source].shape)
        }

    def _round_in_product(self, part: Part, outputs: Array, stop: Stop) -> None:
        grid = self._plan[part.tensor]

        @lru_cache(maxsize=1)
        def turns_from(start: int) -> list[Turns]:
            own = outputs[start : start + ROWS_AT_ONCE]
            return turns_of(self._sensitivities.of_outputs(stop.weight, own), self._pool)

        def prepare_inputs() -> Gptq:
            return stop.inputs.gptq(part.columns, grid.group, keeps_runs=bool(grid.codebook))

        # Side by side, since each has stretches that only one thread can work on.
        preparations: list[Callable[[], object]] = [prepare_inputs, partial(turns_from, 0)]
        for_each(lambda prepare: prepare(), preparations, self._pool)

        def aims(rows: Array, span: slice) -> tuple[Array, list[Turns]]:
            turns = turns_from(span.start)
            if correction := stop.inputs.correction:
                return correction.corrected(rows, part, outputs[span], grid.leeway), turns
            return rows, turns

        self._round(part, "calibrated", prepare_inputs(), aims)

    def _round(
        self,
        part: Part,
        method: Method,
        gptq: Gptq | None,
        aims: Callable[[Array, slice], tuple[Array, list[Turns]]] = lambda rows, _: (rows, []),
    ) -> None:
        codec = Codec(self._plan[part.tensor], self._job.inputs / KERNEL)

        def round_span(stored: Array, span: slice) -> Rounded:
            rows = widened(stored)
            _refuse_overflow(part, np.maximum(rows.max(keepdims=True), -rows.min()), codec.grid.scale_type)
            targets, turns = aims(rows, span)
            return round_rows(rows, targets, codec, gptq.feedback if gptq else None, turns, self._pool)

        self._save(part, method, round_span)

    def _save(self, part: Part, method: Method, codes_of: Callable[[Array, slice], Rounded]) -> None:
        whole, count = empty_codes(part.matrix.shape, self._plan[part.tensor]), part.matrix.shape[0]
        for span in tiles(count, ROWS_AT_ONCE):
            put(whole, span, codes_of(part.matrix.read(span.start, span.stop), span))
        self._finished.save(part, whole, method)

    def _as_rounded(self, weight: Weight, rows: Any) -> Any:
        rounded = rows.cpu().clone(memory_format=torch.contiguous_format)
        for part, outputs in self._parts.in_product(weight, rows):
            if self._finished.method_of(part):
                self._decode_into(rounded.numpy(), part, outputs)
        return self._runner.placed(rounded)

    def _decode_into(self, rows: Array, part: Part, outputs: Array) -> None:
        codes, grid, inputs = self._finished.read(part), self._plan[part.tensor], part.columns.argsort()

        def decode(tile: slice) -> None:
            values = rows_of(codes, tile).values(grid) / np.float32(part.piece.scale)
            rows[outputs[tile]] = values.take(inputs, axis=1)

        for_each(decode, tiles(len(outputs), ROWS_DECODED_AT_ONCE), self._pool)

    def _left(self, parts: list[Part]) -> list[Part]:
        return [part for part in parts if not self._finished.method_of(part)]

    def _notes(self) -> StepNotes:
        methods = [self._finished.method_of(part) for part in self._parts.all]
        plain = [part.label for part, method in zip(self._parts.all, methods, strict=True) if method == "plain"]
        warning = (
            f"{len(plain)} of {len(methods)} matrices are not calibrated, since no token of the text reached them in "
            f"that form: {listing(plain, 3)}. If they are experts, a longer and more varied text may reach them."
        )
        return StepNotes(warnings=[warning] if plain else [], nothing_calibrated="calibrated" not in methods)


def _refuse_overflow(part: Part, largest: Array, scale_type: str) -> None:
    """A weight that the scales' type can't hold would overflow once it is dequantised."""
    with np.errstate(over="ignore"):
        if not all_finite(largest.astype(scale_type)):
            raise UserError(
                f"{part.matrix.origin} holds {largest.item():.6g}, which {scale_type} can't hold. "
                "Ask for a target with a wider float type."
            )

"""The step that runs the calibration text through the model, a layer at a time, and saves each matrix's Hessian."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import torch

from weightsmith.base.errors import UserError
from weightsmith.base.step import Job, Progress
from weightsmith.quantize.hessians import matrix_name, read_hessian, save_hessian, save_index
from weightsmith.quantize.windows import calibration_windows
from weightsmith.records.notes import leave_notes
from weightsmith.running.device import choose_device, workers
from weightsmith.running.products import Weight
from weightsmith.running.runner import Runner, load_runner
from weightsmith.running.walk import Inputs

TILE_ROWS = 192


def run(job: Job) -> None:
    """Writes the Hessians of `checkpoint` on the text in `calibration`."""
    device, notes = choose_device("Calibration")
    with workers(job.threads) as pool:
        runner = load_runner(job.inputs / "checkpoint", device)
        measure_hessians(runner, calibration_windows(job.inputs, runner.context), job.output, pool)
    leave_notes(notes)


def measure_hessians(runner: Runner, windows: Sequence[list[int]], folder: Path, pool: Executor) -> None:
    """Writes them into the folder. Only those of one layer are in memory."""
    collector = _Collector(folder, sum(map(len, windows)), pool)
    progress = Progress("measuring the activations", len(runner.layers))
    with runner.walk(windows, pool, collector.add) as walk:
        while walk.layer is not None:
            walk.advance()
            collector.save()
            progress.advance()
        walk.show_head()
    collector.save()
    save_index(folder, collector.keys)


class _Collector:
    """Sums the Hessians. Each has the name of the first matrix that was seen to read its input."""

    def __init__(self, folder: Path, tokens: int, pool: Executor) -> None:
        self._folder, self._text_tokens, self._pool = folder, tokens, pool
        self.keys: dict[str, str] = {}
        self._sums: dict[str, Any] = {}
        self._tokens: Counter[str] = Counter()
        self._saved: set[str] = set()
        self._blocks_of_experts: set[str] = set()

    def add(self, seen: Inputs) -> None:
        key_of_tensor: dict[int, str] = {}
        by_key: dict[str, dict[int, Any]] = {}
        for weight, inputs in seen:
            names = _names(weight)
            if names[0] not in self.keys:
                sharing = [name for each in self._pooled_with(weight) for name in _names(each)]
                self.keys |= dict.fromkeys(sharing, key_of_tensor.get(id(inputs), sharing[0]))
            key = key_of_tensor[id(inputs)] = self.keys[names[0]]
            by_key.setdefault(key, {})[id(inputs)] = inputs
        for key, tensors in by_key.items():
            self._accumulate(key, torch.cat(list(tensors.values())))

    def _pooled_with(self, weight: Weight) -> list[Weight]:
        """All experts' first matrices read the block's input, and each alone would get too few of its tokens."""
        block = weight.origin.parameter.rpartition(".")[0]
        if weight.stack is None or block in self._blocks_of_experts:
            return [weight]
        self._blocks_of_experts.add(block)
        return weight.stack.experts

    def _accumulate(self, key: str, inputs: Any) -> None:
        """Only the upper triangle, in tiles."""
        width = inputs.shape[1]
        if key not in self._sums:
            self._sums[key] = inputs.new_zeros(width, width)

        def add_tile(start: int) -> None:
            tile = slice(start, start + TILE_ROWS)
            self._sums[key][tile, start:] += inputs[:, tile].T @ inputs[:, start:]

        list(self._pool.map(add_tile, range(0, width, TILE_ROWS)))
        self._tokens[key] += len(inputs)

    def save(self) -> None:
        while self._sums:
            key, sums = self._sums.popitem()
            hessian, tokens = sums.cpu(), self._tokens.pop(key)
            if not (diagonal := hessian.diagonal().clone()).isfinite().all():
                raise UserError("The source itself gives non-finite activations in float32. Use another checkpoint.")
            if tokens < self._text_tokens:
                # An expert may have got so few tokens that their correlations are mostly chance.
                hessian.mul_(tokens / (tokens + len(hessian))).diagonal().copy_(diagonal)
            if key in self._saved:
                # Some models use one matrix in several layers.
                hessian += torch.from_numpy(read_hessian(self._folder, key))
            save_hessian(self._folder, key, hessian.numpy())
            self._saved.add(key)


def _names(weight: Weight) -> list[str]:
    return [matrix_name(matrix.name, matrix.expert) for matrix in weight.matrices]

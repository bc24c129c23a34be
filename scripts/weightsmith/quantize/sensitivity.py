"""The step that sends gradients back through the model, to find out which errors move its predictions.

With tokens drawn from the model itself, the gradients' squares estimate the curvature of the KL divergence: its Fisher
information. For a matrix, that is about a Hessian of its inputs times a Hessian of its outputs. A few tokens have huge
gradients, so each of the two gets a token's gradient to the power of one, and not of two.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from weightsmith.base.step import Job, Progress
from weightsmith.model.safetensors_file import read_safetensors
from weightsmith.model.tensors import Array
from weightsmith.quantize.hessians import outer_sum, read_hessian, require_finite, save_hessians
from weightsmith.quantize.windows import calibration_windows
from weightsmith.records.notes import leave_notes
from weightsmith.running.attention import SharedAttention
from weightsmith.running.device import choose_device
from weightsmith.running.gradients import giving_gradients
from weightsmith.running.lockstep import expert_number
from weightsmith.running.products import Weight
from weightsmith.running.runner import Runner, load_rough_runner
from weightsmith.running.tiles import for_each, tiles
from weightsmith.running.weights import ScratchTensor
from weightsmith.running.workers import Workers

SENSITIVITY = "sensitivity"
"""The role of this step's output."""
VECTORS_FILE, HESSIANS_FILE = "vectors.safetensors", "hessians.safetensors"
# The outputs' Hessian is kept only within blocks of this many. The whole would be larger than the model.
OUTPUTS_A_BLOCK = 1024
ROWS_A_BAND = 192
TOKENS_FOR_A_WORKER = 32
# So many windows run side by side, since between its products each keeps only one core busy. Each lane has sums of
# its own, so their number is fixed: the cores must not change the order of any sum.
LANES = 2
SEED = 0


def run(job: Job) -> None:
    """Writes the sensitivities of `checkpoint` on the text in `calibration`."""
    device, notes = choose_device("Calibration")
    # Each lane works too.
    with Workers(max(job.threads - LANES + 1, 1)) as pool:
        runner = load_rough_runner(job.inputs / "checkpoint", device)
        measure_sensitivities(runner, calibration_windows(job.inputs, runner.context), job.output, pool)
    leave_notes(notes)


def measure_sensitivities(runner: Runner, windows: Sequence[list[int]], folder: Path, pool: Workers) -> None:
    """Runs each window forwards and backwards, and writes what `Sensitivities` reads."""
    random, is_on_cpu = torch.Generator().manual_seed(SEED), runner.products.device == "cpu"
    draws = [torch.rand(len(ids), 1, generator=random) for ids in windows]
    progress = Progress("measuring how much each error matters", len(windows))

    def run_lane(first: int) -> _Sums:
        sums = _Sums(runner, pool)
        with SharedAttention(pool) if is_on_cpu and pool.helpers else nullcontext():
            for number in range(first, len(windows), LANES):
                sums.window = number
                logits = logits_of(windows[number], sums.add)
                # In their own memory, which no model's last operation reads on the way back.
                logits.backward(_turned_into_gradients(logits.data, draws[number], pool))
                del logits
                progress.advance()
        return sums

    with (
        runner.sharing_products(pool),
        runner.holding_if_small(),
        giving_gradients(runner) as logits_of,
        ThreadPoolExecutor(LANES, initializer=torch.set_num_threads, initargs=(1,)) as lanes,
    ):
        first, *others = (lanes.map if is_on_cpu else map)(run_lane, range(LANES))
    for other in others:
        first.take_in(other)
    first.save(folder, sum(map(len, windows)))


def _turned_into_gradients(logits: Any, draws: Any, pool: Executor) -> Any:
    """Overwrites the logits with the loss's gradients, at the tokens in whose probability the random numbers fall."""

    def fill(tokens: slice) -> None:
        own = logits[tokens].softmax(dim=-1)
        # A GPU's running sums differ from one run to the next.
        drawn = torch.searchsorted(own.cpu().cumsum(dim=-1), draws[tokens]).clamp(max=own.shape[1] - 1)
        own[torch.arange(len(own), device=own.device), drawn[:, 0].to(own.device)] -= 1
        logits[tokens] = own

    for_each(fill, tiles(len(logits), TOKENS_FOR_A_WORKER), pool)
    return logits


class Sensitivities:
    """What the step has found, by the runner's weights."""

    def __init__(self, folder: Path) -> None:
        self._vectors, self._hessians = load_file(folder / VECTORS_FILE), read_safetensors(folder / HESSIANS_FILE)

    def of_tokens(self, parameter: str) -> Any:
        """Returns the squared size of each token's gradient at a matrix's outputs, or None for a routed expert."""
        return self._vectors.get(f"{parameter}:tokens")

    def of_rows(self, weight: Weight) -> Any:
        """Returns the Fisher information's diagonal for one token, summed along each row. None if no token came."""
        return self._vectors.get(f"{_name(weight)}:rows")

    def of_table(self, weight: Weight) -> Any:
        """Returns the Hessian for the rows of a table that is looked up, as a tied head too, or else None."""
        hessian = read_hessian(self._hessians, f"{_name(weight)}.table")
        return None if hessian is None else torch.from_numpy(hessian)

    def of_outputs(self, weight: Weight, outputs: Array) -> Iterator[tuple[Array, Any]]:
        """Yields places in `outputs` that belong together, with their Hessian. Nothing for a head or an expert."""
        blocks = outputs // OUTPUTS_A_BLOCK
        for block in np.unique(blocks):
            if (hessian := read_hessian(self._hessians, f"{_name(weight)}.{block}")) is not None:
                places = np.flatnonzero(blocks == block)
                own = outputs[places] % OUTPUTS_A_BLOCK
                yield places, torch.from_numpy(hessian[np.ix_(own, own)])


def _name(weight: Weight) -> str:
    return weight.origin.parameter if weight.expert is None else f"{weight.origin.parameter}.expert{weight.expert}"


class _ScratchHessian:
    """A sum in scratch files, of which each has a band of rows from the diagonal on."""

    def __init__(self, first: Any) -> None:
        self._size = len(first)
        self._bands = [(rows, ScratchTensor(first[rows, rows.start :])) for rows in tiles(self._size, ROWS_A_BAND)]

    def add(self, hessian: Any) -> None:
        for rows, band in self._bands:
            band.add(hessian[rows, rows.start :])

    def whole(self) -> Any:
        """Returns the sum, with zeros left of the bands."""
        hessian = torch.zeros(self._size, self._size)
        for rows, band in self._bands:
            hessian[rows, rows.start :] = band.mapped()
        return hessian


class _Sums:
    """The Hessians lie in scratch files, so that memory does not grow with the model's depth."""

    def __init__(self, runner: Runner, pool: Workers) -> None:
        self._pool, self._head = pool, runner.head
        self._outer_sum = partial(outer_sum, factor_type=runner.products.factor_type)
        self._is_tied = any(table is self._head for table in runner.tables)
        self.window = 0
        self._tokens: dict[str, list[tuple[int, Any]]] = {}
        self._rows: dict[str, Any] = {}
        self._hessians: dict[str, _ScratchHessian] = {}
        self._latest: dict[str, Future[None]] = {}

    def add(self, weight: Weight, inputs: Any, gradients: Any) -> None:
        name, inputs = _name(weight), inputs.detach()
        sizes = torch.linalg.vector_norm(gradients, dim=1)
        require_finite(of_tokens := sizes.square())
        per_size = torch.where(sizes > 0, 1 / sizes, 0)
        if not inputs.is_floating_point():
            rows = torch.zeros(len(weight)).index_add(0, inputs.cpu(), of_tokens.cpu())
            self._add_to_table(name, self._outer_sum([gradients], [per_size], self._pool), rows)
            return
        if expert_number(weight) is None:
            self._tokens.setdefault(name, []).append((self.window, of_tokens.cpu()))
        if weight is self._head and self._is_tied:
            self._add_to_table(name, self._outer_sum([inputs], [sizes], self._pool), _of_rows(inputs, gradients))
            return
        self._meanwhile(name, lambda: self._add_rows(name, _of_rows(inputs, gradients)))
        if weight is not self._head and expert_number(weight) is None:
            for block, own in enumerate(gradients.split(OUTPUTS_A_BLOCK, dim=1)):
                self._meanwhile(key := f"{name}.{block}", partial(self._add_outputs, key, own, per_size))

    def _meanwhile(self, key: str, addition: Callable[[], None]) -> None:
        """Leaves an addition to a worker while the gradients flow on. Those to one sum keep their order."""
        self._finish(key)
        # Each one that waits holds a matrix's gradients in memory.
        for earlier in [name for name, future in self._latest.items() if future.done()]:
            self._finish(earlier)
        if len(self._latest) < self._pool.helpers:
            self._latest[key] = self._pool.submit(addition)
        else:
            addition()

    def _finish(self, key: str) -> None:
        if key in self._latest:
            self._latest.pop(key).result()

    def _add_outputs(self, key: str, gradients: Any, weights: Any) -> None:
        self._add_hessian(key, self._outer_sum([gradients], [weights], None))

    def _add_rows(self, name: str, rows: Any) -> None:
        self._rows[name] = self._rows.get(name, 0) + rows

    def _add_to_table(self, name: str, hessian: Any, rows: Any) -> None:
        """A table's two uses count by how much each moves the predictions."""
        self._finish(name)
        self._add_rows(name, rows)
        if (trace := float(hessian.diagonal().sum())) > 0:
            self._add_hessian(f"{name}.table", hessian * (float(rows.sum()) / trace))

    def _add_hessian(self, key: str, hessian: Any) -> None:
        if key in self._hessians:
            self._hessians[key].add(hessian)
        else:
            self._hessians[key] = _ScratchHessian(hessian)

    def _finish_all(self) -> None:
        for key in list(self._latest):
            self._finish(key)

    def take_in(self, other: "_Sums") -> None:
        self._finish_all()
        other._finish_all()
        for name, own in other._tokens.items():
            self._tokens[name] = sorted([*self._tokens.get(name, ()), *own], key=itemgetter(0))
        for name, rows in other._rows.items():
            self._add_rows(name, rows)
        for_each(lambda key: self._add_hessian(key, other._hessians.pop(key).whole()), [*other._hessians], self._pool)

    def save(self, folder: Path, tokens: int) -> None:
        self._finish_all()
        hessians = {key: partial(_values, self._hessians[key]) for key in sorted(self._hessians)}
        save_hessians(folder / HESSIANS_FILE, hessians)
        vectors = {f"{name}:rows": rows / tokens for name, rows in self._rows.items()}
        vectors |= {f"{name}:tokens": torch.cat([each for _, each in own]) for name, own in self._tokens.items()}
        require_finite(torch.cat(list(vectors.values())))
        save_file(vectors, folder / VECTORS_FILE)


def _of_rows(inputs: Any, gradients: Any) -> Any:
    """Returns the squares of a matrix's gradients for single tokens, summed along each row."""
    sizes = inputs.square().sum(dim=1)
    return torch.cat([sizes @ own.square() for own in gradients.split(OUTPUTS_A_BLOCK, dim=1)]).cpu()


def _values(sums: _ScratchHessian) -> Array:
    values: Array = sums.whole().numpy()
    return values

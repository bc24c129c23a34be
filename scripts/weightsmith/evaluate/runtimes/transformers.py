"""A Hugging Face folder in transformers, which also stands in for the runtimes that need a GPU."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import transformers

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.base.step import Job
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.reference.answers import Question
from weightsmith.evaluate.reference.expected import Expected, Window
from weightsmith.evaluate.runtimes.adapter import Adapter
from weightsmith.evaluate.runtimes.step import run_adapter
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.model.native import Model
from weightsmith.model.projections import expert_names
from weightsmith.model.slices import fused, stacked
from weightsmith.model.tensors import Array, Tensor
from weightsmith.records.notes import leave_notes
from weightsmith.running.device import choose_device
from weightsmith.running.loading import model_class, read_config
from weightsmith.running.runner import Runner, load_runner


class InTransformers(Adapter):
    title = "transformers"

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def usable_windows(self, expected: Expected) -> list[Window]:
        """Returns them all."""
        return expected.windows

    def logits(self, window: Window) -> list[Logits]:
        """Returns a text's logits in one part."""
        return [self._runner.logits(window)]

    def all_logits(self, windows: list[Window]) -> Iterator[list[Logits]]:
        """Gives each text's logits, and reads each layer's weights once for them all."""
        return ([logits] for logits in self._runner.all_logits(windows))

    def logits_at(self, window: Window) -> Logits:
        """Computes the logits of the window's `rows` alone."""
        return self._runner.logits(window, window.rows)

    def last_logits(self, ids: list[int], count: int) -> list[Logits]:
        """Computes the logits of the last `count` positions alone."""
        return [self._runner.logits(Window(0, ids), list(range(len(ids) - count, len(ids))))]

    def answers(self, questions: list[Question]) -> list[list[int]]:
        """Generates greedy answers in one batch."""
        return self._runner.answers(questions)


class StandIn(InTransformers):
    """Runs the decoded weights of an artifact whose own runtime needs a GPU."""

    level = "decoded"

    def __init__(self, runner: Runner, job: Job) -> None:
        super().__init__(runner)
        # An exam takes many passes over weights that are slow to decode.
        if (job.inputs / "exam").exists():
            runner.keep_decoded()


def with_weights(checkpoint: Path, decoded: Mapping[str, Tensor], config: Any = None) -> Runner:
    """Loads a checkpoint with an artifact's decoded weights in the place of its own. They may have experts apart."""
    weights = dict(read_any_checkpoint(checkpoint).tensors)
    for name, tensor in weights.items():
        if (names := expert_names(name, tensor)) and names[0] in decoded:
            weights[name] = _stack([decoded[each] for each in names], tensor)
        elif name in decoded:
            weights[name] = decoded[name]
    return Runner(config or read_config(checkpoint), weights)


def on_decoded(config: Json, weights: Mapping[str, Tensor], model: Model) -> Runner:
    """Loads a family's artifact from its own settings and decoded weights, which have q, k, v, gate and up apart."""
    return Runner(transformers.AutoConfig.for_model(**config), {**weights, **fused(model.spec, weights)})


def _stack(matrices: list[Tensor], like: Tensor) -> Tensor:
    rows, height = stacked(matrices, like.origin), like.shape[1]

    def read(start: int, stop: int) -> Array:
        return rows.read(start * height, stop * height).reshape(-1, *like.shape[1:])

    return replace(rows, shape=like.shape, read=read)


def load(job: Job, *, exact: bool) -> Adapter:
    """Loads the folder, on the job's GPU if it has one. It always computes in float32."""
    folder = job.inputs / "artifact"
    if not model_class(read_any_checkpoint(folder).spec.model_type):
        raise UserError(
            "transformers has no such model, so the source can't be scored. Leave out the tasks and lm_eval."
        )
    device, notes = choose_device("Scoring the source")
    leave_notes(notes)
    return InTransformers(load_runner(folder, device))


def run(job: Job) -> None:
    """Measures the folder, or has it answer an exam."""
    run_adapter(load, job)

"""The step that has transformers answer an exam: as the source, or on the weights of an artifact that needs a GPU."""

from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.base.step import Job
from weightsmith.evaluate.checks.decoded import Runnable
from weightsmith.evaluate.exams.sitting import Candidate, sit
from weightsmith.evaluate.formats.vllm.running import in_transformers, stored_tensors
from weightsmith.evaluate.formats.weights import decoded_weights
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.reference.expected import Window
from weightsmith.evaluate.reference.mapped import MappedModel, model_class
from weightsmith.evaluate.reference.streamed import StreamedModel, load_checkpoint, on_tensors, read_config
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.model.native import has_family, read_checkpoint
from weightsmith.records.notes import leave_notes
from weightsmith.running.device import choose_device


def run(job: Job) -> None:
    format_name = job.params.get("format")
    model = _artifact(format_name, job.inputs) if format_name else _source(job.inputs / "checkpoint")

    def last_logits(ids: list[int], count: int) -> list[Logits]:
        return [model.logits(Window(0, ids), list(range(len(ids) - count, len(ids))))]

    sit(Candidate("transformers", model.answers, last_logits), job)


def _source(checkpoint: Path) -> Runnable:
    if has_family(checkpoint):
        device, notes = choose_device("Scoring the source")
        leave_notes(notes)
        return load_checkpoint(checkpoint, device)
    if kind := model_class(read_any_checkpoint(checkpoint)):
        return MappedModel(kind, checkpoint)
    raise UserError("transformers has no such model, so the source can't be scored. Leave out the tasks and lm_eval.")


def _artifact(format_name: str, inputs: Path) -> Runnable:
    checkpoint = inputs / "checkpoint"
    if format_name == "vllm":
        model = read_any_checkpoint(checkpoint)
        runnable = in_transformers(model, stored_tensors(model, inputs / "artifact"), inputs)
    else:
        weights = decoded_weights(format_name, inputs / "artifact", read_checkpoint(checkpoint))
        runnable = on_tensors(read_config(checkpoint), weights)
    if isinstance(runnable, StreamedModel):
        runnable.load_once()
    return runnable

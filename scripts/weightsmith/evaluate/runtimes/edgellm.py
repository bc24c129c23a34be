"""Edge-LLM's export, with transformers standing in for TensorRT Edge-LLM."""

from pathlib import Path

from weightsmith.base.jsonfiles import read_json
from weightsmith.base.step import Job
from weightsmith.evaluate.checks.decoded import on_decoded
from weightsmith.evaluate.formats.edgellm.reader import read_export
from weightsmith.evaluate.runtimes.step import run_adapter
from weightsmith.evaluate.runtimes.transformers import StandIn
from weightsmith.model.names import CONFIG
from weightsmith.model.native import read_checkpoint
from weightsmith.running.runner import Runner


def in_transformers(inputs: Path) -> Runner:
    """Loads the weights and settings that TensorRT Edge-LLM would take from the artifact."""
    folder, model = inputs / "artifact", read_checkpoint(inputs / "checkpoint")
    # Some vectors have no name in the export.
    weights = {**model.tensors, **{name: stored.tensor for name, stored in read_export(folder, model.spec).items()}}
    return on_decoded(read_json(inputs / "checkpoint" / CONFIG), weights, model)


def run(job: Job) -> None:
    """Measures the artifact, or has it answer an exam."""
    run_adapter(lambda job, exact: StandIn(in_transformers(job.inputs), job), job)

"""Edge-LLM's export, with transformers standing in for TensorRT Edge-LLM."""

from pathlib import Path

from weightsmith.base.step import Job
from weightsmith.evaluate.formats.edgellm.graph import Export
from weightsmith.evaluate.formats.edgellm.tensors import language_model_tensors, stored_by_name
from weightsmith.evaluate.runtimes.step import run_adapter
from weightsmith.evaluate.runtimes.transformers import StandIn, with_weights
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.running.runner import Runner


def in_transformers(inputs: Path) -> Runner:
    """Loads the export's packed matrices. The other tensors are the source's, which the judge finds in it unchanged."""
    source = language_model_tensors(read_any_checkpoint(inputs / "checkpoint"))
    stored = stored_by_name(Export(inputs / "artifact"), source)
    return with_weights(inputs / "checkpoint", {name: each.tensor for name, each in stored.items()})


def run(job: Job) -> None:
    """Measures the artifact, or has it answer an exam."""
    run_adapter(lambda job, exact: StandIn(in_transformers(job.inputs), job), job)

"""A TensorRT-LLM checkpoint, with transformers standing in for TensorRT-LLM."""

from pathlib import Path

from weightsmith.base.jsonfiles import read_json
from weightsmith.base.step import Job
from weightsmith.evaluate.formats.trtllm.reader import as_built, read_trtllm
from weightsmith.evaluate.runtimes.step import run_adapter
from weightsmith.evaluate.runtimes.transformers import StandIn, on_decoded
from weightsmith.model.names import CONFIG
from weightsmith.model.native import read_checkpoint
from weightsmith.running.runner import Runner


def in_transformers(inputs: Path) -> Runner:
    """Loads the weights and settings that TensorRT-LLM would take from the artifact."""
    folder, model = inputs / "artifact", read_checkpoint(inputs / "checkpoint")
    stated = read_json(folder / CONFIG)
    decoded = read_trtllm(folder, stated)
    return on_decoded(decoded.config, as_built(decoded.tensors, stated), model)


def run(job: Job) -> None:
    """Measures the artifact, or has it answer an exam."""
    run_adapter(lambda job, exact: StandIn(in_transformers(job.inputs), job), job)

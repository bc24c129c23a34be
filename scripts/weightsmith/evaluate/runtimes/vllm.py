"""A compressed-tensors folder, with transformers standing in for vLLM."""

from weightsmith.base.step import Job
from weightsmith.evaluate.formats.vllm.running import in_transformers, stored_tensors
from weightsmith.evaluate.runtimes.step import run_adapter
from weightsmith.evaluate.runtimes.transformers import StandIn
from weightsmith.model.native import read_with_family


def load(job: Job, *, exact: bool) -> StandIn:
    """Loads the folder's decoded weights. Unless `exact`, the activations are rounded as the folder asks."""
    model = read_with_family(job.inputs / "checkpoint")
    stored = stored_tensors(model, job.inputs / "artifact")
    return StandIn(in_transformers(model, stored, job.inputs, float32_activations=exact), job)


def run(job: Job) -> None:
    """Measures the folder, or has it answer an exam."""
    run_adapter(load, job)

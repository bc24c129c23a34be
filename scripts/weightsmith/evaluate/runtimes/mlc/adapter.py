"""An MLC folder, with transformers standing in for MLC LLM."""

from pathlib import Path

from weightsmith.base.jsonfiles import read_json
from weightsmith.base.step import Job
from weightsmith.evaluate.formats.mlc.keys import CHAT_CONFIG
from weightsmith.evaluate.formats.mlc.settings import transformers_config
from weightsmith.evaluate.formats.mlc.tensors import read_tensors
from weightsmith.evaluate.runtimes.step import run_adapter
from weightsmith.evaluate.runtimes.transformers import StandIn, on_decoded
from weightsmith.model.native import read_checkpoint
from weightsmith.running.runner import Runner


def in_transformers(inputs: Path) -> Runner:
    """Loads the weights and settings that MLC LLM would take from the artifact."""
    folder, model = inputs / "artifact", read_checkpoint(inputs / "checkpoint")
    config = transformers_config(read_json(folder / CHAT_CONFIG), model.spec.context)
    return on_decoded(config, {name: stored.tensor for name, stored in read_tensors(folder, config).items()}, model)


def run(job: Job) -> None:
    """Measures the artifact, or has it answer an exam."""
    run_adapter(lambda job, exact: StandIn(in_transformers(job.inputs), job), job)

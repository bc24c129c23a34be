"""An MLX folder, with transformers standing in for mlx-lm."""

from pathlib import Path

from weightsmith.base.step import Job
from weightsmith.evaluate.formats.mlx.reader import read_mlx
from weightsmith.evaluate.runtimes.step import run_adapter
from weightsmith.evaluate.runtimes.transformers import StandIn, with_weights
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.model.projections import with_experts_apart
from weightsmith.running.loading import read_config
from weightsmith.running.runner import Runner


def in_transformers(inputs: Path) -> Runner:
    """Loads the folder's decoded weights, to be computed as mlx-lm computes them."""
    checkpoint = inputs / "checkpoint"
    model, config = read_any_checkpoint(checkpoint), read_config(checkpoint)
    stored = read_mlx(inputs / "artifact", with_experts_apart(model), model.spec.model_type)
    if "long_factor" in (rope := getattr(config, "rope_parameters", None) or {}):
        rope["short_factor"] = rope["long_factor"]
    return with_weights(checkpoint, {name: each.tensor for name, each in stored.items()}, config)


def run(job: Job) -> None:
    """Measures the folder, or has it answer an exam."""
    run_adapter(lambda job, exact: StandIn(in_transformers(job.inputs), job), job)

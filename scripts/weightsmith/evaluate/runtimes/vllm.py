"""A compressed-tensors folder, with transformers standing in for vLLM."""

from typing import Any

import torch
from compressed_tensors.utils.match import match_name

from weightsmith.base.jsonfiles import read_json
from weightsmith.base.step import Job
from weightsmith.evaluate.formats.vllm.reader import read_vllm
from weightsmith.evaluate.runtimes.step import run_adapter
from weightsmith.evaluate.runtimes.transformers import StandIn, with_weights
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.model.names import CONFIG
from weightsmith.model.projections import with_experts_apart

FP8 = torch.float8_e4m3fn


def load(job: Job, *, exact: bool) -> StandIn:
    """Loads the folder's decoded weights. Unless `exact`, the activations are rounded as the folder asks."""
    folder, checkpoint = job.inputs / "artifact", job.inputs / "checkpoint"
    stored = read_vllm(folder, with_experts_apart(read_any_checkpoint(checkpoint)))
    runner = with_weights(checkpoint, {name: each.tensor for name, each in stored.items()})
    quantization = read_json(folder / CONFIG)["quantization_config"]
    (scheme,) = quantization["config_groups"].values()
    if scheme["input_activations"] and not exact:
        for name, module in runner.module.named_modules():
            # A layer that stays in floats, such as a router, gets its input in floats too.
            is_ignored = any(match_name(name, each) for each in quantization["ignore"])
            if isinstance(module, torch.nn.Linear) and not is_ignored:
                module.register_forward_pre_hook(_to_fp8)
    return StandIn(runner, job)


def _to_fp8(_: Any, inputs: tuple[Any, ...]) -> Any:
    """Rounds with a scale for each token."""
    scales = inputs[0].abs().amax(dim=-1, keepdim=True).clamp(min=1e-30) / torch.finfo(FP8).max
    return (inputs[0] / scales).to(FP8).float() * scales


def run(job: Job) -> None:
    """Measures the folder, or has it answer an exam."""
    run_adapter(load, job)

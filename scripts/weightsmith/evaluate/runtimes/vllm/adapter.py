"""A compressed-tensors folder, with transformers standing in for vLLM."""

from pathlib import Path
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
from weightsmith.running.runner import Runner

FP8 = torch.float8_e4m3fn


def in_transformers(inputs: Path) -> Runner:
    """Loads the folder's decoded weights."""
    stored = read_vllm(inputs / "artifact", with_experts_apart(read_any_checkpoint(inputs / "checkpoint")))
    return with_weights(inputs / "checkpoint", {name: each.tensor for name, each in stored.items()})


def rounds_activations(folder: Path) -> bool:
    """Tells whether the folder asks for activations in 8 bits."""
    groups = read_json(folder / CONFIG).get("quantization_config", {}).get("config_groups", {})
    return any(scheme["input_activations"] for scheme in groups.values())


def load(job: Job, *, exact: bool) -> StandIn:
    """Loads the folder's decoded weights. Unless `exact`, the activations are rounded as the folder asks."""
    folder, runner = job.inputs / "artifact", in_transformers(job.inputs)
    if rounds_activations(folder) and not exact:
        quantization = read_json(folder / CONFIG)["quantization_config"]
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

"""A compressed-tensors folder's weights in transformers, with its activations rounded as the folder asks."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from compressed_tensors.utils.match import match_name

from weightsmith.base.jsonfiles import read_json
from weightsmith.evaluate.checks.tensors import Stored
from weightsmith.evaluate.formats.vllm.foreign import on_foreign_weights
from weightsmith.evaluate.formats.vllm.reader import read_vllm
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.names import CONFIG
from weightsmith.model.native import Model
from weightsmith.model.projections import with_experts_apart
from weightsmith.model.slices import fused
from weightsmith.running.runner import Runner

FP8 = torch.float8_e4m3fn


def stored_tensors(model: AnyModel, folder: Path) -> dict[str, Stored]:
    canonical = model.tensors if isinstance(model, Model) else with_experts_apart(model)
    shapes = {name: tensor.shape for name, tensor in canonical.items()}
    return read_vllm(folder, read_json(folder / CONFIG)["quantization_config"], shapes)


def in_transformers(
    model: AnyModel, stored: Mapping[str, Stored], inputs: Path, *, float32_activations: bool = False
) -> Runner:
    config, weights = read_json(inputs / "artifact" / CONFIG), {name: each.tensor for name, each in stored.items()}
    quantization = config.pop("quantization_config")
    (scheme,) = quantization["config_groups"].values()
    if isinstance(model, Model):
        settings = transformers.AutoConfig.for_model(**config)
        runnable = Runner(settings, {**weights, **fused(model.spec, weights)})
    else:
        runnable = on_foreign_weights(model, weights, inputs / "checkpoint")
    if scheme["input_activations"] and not float32_activations:
        for name, module in runnable.module.named_modules():
            # A layer that stays in floats, such as a router, gets its input in floats too.
            if isinstance(module, torch.nn.Linear) and not any(
                match_name(name, each) for each in quantization["ignore"]
            ):
                module.register_forward_pre_hook(_to_fp8)
    return runnable


def _to_fp8(_: Any, inputs: tuple[Any, ...]) -> Any:
    """With a scale for each token."""
    scales = inputs[0].abs().amax(dim=-1, keepdim=True).clamp(min=1e-30) / torch.finfo(FP8).max
    return (inputs[0] / scales).to(FP8).float() * scales

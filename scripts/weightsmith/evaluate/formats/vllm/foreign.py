"""A compressed-tensors folder of a model outside the families. All but its matrices must be the checkpoint's."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch

from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.evaluate.checks.codes import held_to_codes
from weightsmith.evaluate.checks.tensors import Stored, check_tensors
from weightsmith.evaluate.formats.vllm.reader import read_vllm
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.names import CONFIG
from weightsmith.model.projections import expert_names, with_experts_apart
from weightsmith.model.tensors import Tensor, widened
from weightsmith.records.verdict import CheckFailed, Verdict
from weightsmith.running.loading import read_config
from weightsmith.running.runner import Runner

CHANGED_KEYS = {"dtype", "torch_dtype", "quantization_config"}


def check_foreign_folder(model: AnyModel, quantization: Json, inputs: Path, verdict: Verdict) -> dict[str, Stored]:
    folder = inputs / "artifact"
    for name in (CONFIG, *model.companions):
        wanted, found = read_json(inputs / "checkpoint" / name), read_json(folder / name)
        for key in sorted((wanted.keys() | found.keys()) - CHANGED_KEYS):
            if wanted.get(key) != found.get(key):
                raise CheckFailed("hyperparameters", f"`{key}` in {name} is not the source's.")
    verdict.passed("hyperparameters", "The config is the source's, but for its quantisation.")
    canonical = with_experts_apart(model)
    stored = read_vllm(folder, quantization, {name: tensor.shape for name, tensor in canonical.items()})
    check_tensors(canonical, held_to_codes(stored, None, inputs, verdict), verdict)
    return stored


def on_foreign_weights(model: AnyModel, weights: Mapping[str, Tensor], checkpoint: Path) -> Runner:
    def load(name: str, tensor: Tensor) -> Any:
        parts = [torch.from_numpy(widened(weights[each].whole())) for each in expert_names(name, tensor) or [name]]
        return torch.cat(parts).reshape(() if tensor.is_scalar else tensor.shape)

    loaders = {name: partial(load, name, tensor) for name, tensor in model.tensors.items()}
    return Runner(read_config(checkpoint), loaders)

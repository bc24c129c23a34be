"""NVIDIA Model Optimizer's packer, whose output TensorRT-LLM reads as `W4A16_AWQ`."""

import ast
from pathlib import Path

import torch
from safetensors.torch import load_file


def answer(package, source, artifact, matrices, group):
    """Whether each of our matrices is what it packs from the source's weights and our scales."""
    # Its functions alone, since importing their module takes a dozen more packages.
    module = ast.parse((Path(package) / "modelopt/torch/export/quant_utils.py").read_text())
    module.body = [each for each in module.body if isinstance(each, ast.FunctionDef) and "int4" in each.name]
    theirs = {"torch": torch, "_refuse_dtensor": lambda *_: None}
    exec(compile(module, "quant_utils.py", "exec"), theirs)
    weights, ours, same = load_file(source), load_file(artifact), []
    for name, parts in matrices.items():
        weight = torch.cat([weights[f"{part}.weight"] for part in parts]).half().float()
        packed = theirs["pack_int4_in_uint8"](weight, ours[f"{name}.weights_scaling_factor"].float(), group)
        same.append(torch.equal(packed, ours[f"{name}.weight"].view(torch.uint8)))
    return same

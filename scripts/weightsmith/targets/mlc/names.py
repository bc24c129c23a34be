"""The model's tensors under MLC's names, with q, k and v stacked, and gate on up."""

from collections.abc import Mapping

from weightsmith.model.names import EMBEDDING, HEAD
from weightsmith.model.native import Model
from weightsmith.model.slices import stacked, unfused
from weightsmith.model.spec import Spec
from weightsmith.model.tensors import Tensor
from weightsmith.targets.mlc.support import FAMILIES

STACKS = {
    "q_proj": ("qkv_proj", ("q_proj", "k_proj", "v_proj")),
    "gate_proj": ("gate_up_proj", ("gate_proj", "up_proj")),
}
STACKED_BEHIND = ("k_proj", "v_proj", "up_proj")


def stays_tied(spec: Spec) -> bool:
    """Returns whether MLC uses the embedding as the head. Its Mistral always has a head of its own."""
    return spec.tied and spec.family.model_type != "mistral"


def mlc_tensors(model: Model, quantized: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Returns the tensors to write, with codes in the place of the matrices that have them."""
    spec, source = model.spec, {**unfused(model.spec, model.tensors), **quantized}
    if not stays_tied(spec):
        source.setdefault(HEAD, source[EMBEDDING])
    tensors = {}
    for name, tensor in source.items():
        module = name.split(".")[-2]
        if module in STACKED_BEHIND:
            continue
        if module in STACKS:
            joint, parts = STACKS[module]
            tensor, name = stacked([source[name.replace(module, part)] for part in parts]), name.replace(module, joint)
        for old, new in FAMILIES[spec.model_type]["renamed"].items():
            name = name.replace(old, new)
        tensors[name] = tensor
    return tensors

"""The matrices that quantised Hugging Face checkpoints hold as codes, known by their names."""

import re
from collections.abc import Mapping

from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.grid import unnested
from weightsmith.model.names import EMBEDDING, HEAD
from weightsmith.model.tensor_map import Mapped, Piece, TensorMap, mapped_tensor, unchanged
from weightsmith.model.tensors import Tensor

# Each line shares one input, and vLLM multiplies by it at once.
TOGETHER = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"), ("w1", "w3"), ("in_proj_qkv", "in_proj_z"))
ALONE = ("o_proj", "out_proj", "in_proj", "down_proj", "w2", "qkv_proj", "gate_up_proj")
PROJECTION = re.compile(rf"(.*layers\.\d+\..*)\b({'|'.join(sum(TOGETHER, ALONE))})\.weight")
# Small beside the language model, or not run by the reference.
OTHER_PART = re.compile(r"\b\w*(visual|vision|audio|projector|connector)\w*|\bmtp\b")
STACKED = {"experts.gate_up_proj": ("gate_proj", "up_proj"), "experts.down_proj": ("down_proj",)}


def is_projection(name: str, tensor: Tensor) -> bool:
    """Returns whether it is a linear layer of the language model's attention, mixer or MLP."""
    return len(tensor.shape) == 2 and bool(PROJECTION.fullmatch(name)) and not OTHER_PART.search(name)


def expert_names(name: str, tensor: Tensor) -> list[str]:
    """Returns the names of the matrices in a tensor that holds all of a layer's experts, and none for any other."""
    parts = next((parts for ending, parts in STACKED.items() if name.endswith(ending)), ())
    if len(tensor.shape) != 3 or OTHER_PART.search(name):
        return []
    return [f"{name.rpartition('.')[0]}.{expert}.{part}.weight" for expert in range(tensor.shape[0]) for part in parts]


def with_experts_apart(model: AnyModel) -> dict[str, Tensor]:
    """Returns the tensors with each expert's matrices as linear layers, as quantised checkpoints have them."""
    tensors: dict[str, Tensor] = {}
    for name, tensor in model.tensors.items():
        experts = _experts(name, tensor)
        tensors |= {each: mapped_tensor(mapped, model.tensors) for each, mapped in experts.items()} or {name: tensor}
    return tensors


def projection_map(tensors: Mapping[str, Tensor]) -> TensorMap:
    """Returns the map of the projections, each expert's apart, and of the embedding and the head."""
    tensor_map: TensorMap = {}
    for name, tensor in tensors.items():
        is_whole = is_projection(name, tensor) or unnested(name) in (EMBEDDING, HEAD)
        tensor_map |= {name: unchanged(name, tensor.shape)} if is_whole else _experts(name, tensor)
    return tensor_map


def _experts(name: str, stack: Tensor) -> TensorMap:
    if not (names := expert_names(name, stack)):
        return {}
    experts, rows, width = stack.shape
    height = experts * rows // len(names)
    return {
        each: Mapped((height, width), (Piece(name, range(number * height, (number + 1) * height), range(width)),))
        for number, each in enumerate(names)
    }


def siblings(name: str, tensors: Mapping[str, Tensor]) -> list[str]:
    """Returns the projections that read the same input as this one, itself included."""
    found = PROJECTION.fullmatch(name)
    if found is None:
        return [name]
    modules = next((modules for modules in TOGETHER if found[2] in modules), (found[2],))
    return [other for module in modules if (other := f"{found[1]}{module}.weight") in tensors]

"""The matrices of a foreign decoder that are worth quantising, known by their names."""

import re
from collections.abc import Mapping
from functools import lru_cache

from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.tensors import Array, Tensor

# Each line shares one input, and vLLM multiplies by it at once.
TOGETHER = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"), ("w1", "w3"), ("in_proj_qkv", "in_proj_z"))
ALONE = ("o_proj", "out_proj", "in_proj", "down_proj", "w2")
PROJECTION = re.compile(rf"(.*layers\.\d+\..*)\b({'|'.join(sum(TOGETHER, ALONE))})\.weight")
# Small beside the language model, or not run by the reference.
OTHER_PART = re.compile(r"\b\w*(visual|vision|audio|projector|connector)\w*|\bmtp\b")
EXPERT = re.compile(r"\bexperts\.\d+\.")
STACKED = {"experts.gate_up_proj": ("gate_proj", "up_proj"), "experts.down_proj": ("down_proj",)}


def is_projection(name: str, tensor: Tensor) -> bool:
    return len(tensor.shape) == 2 and bool(PROJECTION.fullmatch(name)) and not OTHER_PART.search(name)


def expert_names(name: str, tensor: Tensor) -> list[str]:
    """Of the matrices in a tensor that holds all of a layer's experts, in its order. None for any other tensor."""
    parts = next((parts for ending, parts in STACKED.items() if name.endswith(ending)), ())
    if len(tensor.shape) != 3 or OTHER_PART.search(name):
        return []
    return [f"{name.rpartition('.')[0]}.{expert}.{part}.weight" for expert in range(tensor.shape[0]) for part in parts]


def with_experts_apart(model: AnyModel) -> dict[str, Tensor]:
    """Each expert's matrices as linear layers of their own, which is how quantised checkpoints have them."""
    tensors: dict[str, Tensor] = {}
    for name, tensor in model.tensors.items():
        names = expert_names(name, tensor)
        tensors |= {each: _matrix(tensor, n, len(names)) for n, each in enumerate(names)} if names else {name: tensor}
    return tensors


def _matrix(stack: Tensor, index: int, count: int) -> Tensor:
    experts, rows, columns = stack.shape
    height = rows * experts // count
    expert, first = divmod(index * height, rows)

    def read(start: int, stop: int) -> Array:
        return _expert(stack, expert)[first + start : first + stop]

    return Tensor((height, columns), stack.dtype, read, stack.origin)


@lru_cache(maxsize=2)
def _expert(stack: Tensor, number: int) -> Array:
    values: Array = stack.read(number, number + 1)[0]
    return values


def siblings(name: str, tensors: Mapping[str, Tensor]) -> list[str]:
    """The projections that read the same input as this one, itself included."""
    found = PROJECTION.fullmatch(name)
    if found is None:
        return [name]
    modules = next((modules for modules in TOGETHER if found[2] in modules), (found[2],))
    return [other for module in modules if (other := f"{found[1]}{module}.weight") in tensors]


def projections_by_input(tensors: Mapping[str, Tensor]) -> dict[str, list[str]]:
    """All experts' first matrices count as one input, since each expert alone gets too few tokens."""
    groups: dict[str, list[str]] = {}
    for name, tensor in tensors.items():
        if is_projection(name, tensor):
            first = siblings(name, tensors)[0].removesuffix(".weight")
            groups.setdefault(first if first.endswith(ALONE) else EXPERT.sub("experts.", first), []).append(name)
    return groups

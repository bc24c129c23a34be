"""Takes apart the matrices that MLX stacks, and joins those that it splits: experts and latent attention."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from weightsmith.base.errors import UserError
from weightsmith.model.slices import stacked
from weightsmith.model.tensors import Array, Tensor
from weightsmith.sources.mlx.axes import as_one_matrix, combined, matrix_of, moved_axis, require_shape
from weightsmith.sources.weight_files import by_name

# One matrix of all experts: the layer's block, the projection, and whether it is the weight or the bias.
STACK = re.compile(
    r"(.*)\.(?:switch_mlp|experts\.switch_glu|experts)\.(gate_proj|up_proj|down_proj|fc1|fc2)\.(weight|bias)"
)
PLAINLY_STACKED = ("afmoe", "dots1", "Klear", "gpt_oss", "llama4")
NUMBERED = {"gate_proj": "w1", "down_proj": "w2", "up_proj": "w3"}
# Where the publisher stores each expert by itself, under other names than MLX's.
EXPERT_NAMES = {
    **dict.fromkeys(("mixtral", "phimoe", "minimax_m2", "minimax_m3", "lfm2_moe", "kimi_linear"), NUMBERED),
    "nemotron_h": {"fc1": "up_proj", "fc2": "down_proj"},
}


def _one_above_the_other(upper: Array, lower: Array) -> Array:
    return np.concatenate([upper, lower], axis=1)


def _interleaved(gate: Array, up: Array) -> Array:
    return np.stack([gate, up], axis=2).reshape(len(gate), 2 * gate.shape[1], *gate.shape[2:])


class Fused(NamedTuple):
    """How a publisher stores all experts of a layer in two tensors."""

    gate_and_up: str = "experts.gate_up_proj"
    down: str = "experts.down_proj"
    join: Callable[[Array, Array], Array] = _one_above_the_other
    inputs_first: bool = False


FUSED = {
    **dict.fromkeys(("qwen3_5_moe", "gemma4", "gemma4_unified", "mistral4"), Fused()),
    **dict.fromkeys(("qwen3_vl_moe", "llama4"), Fused(inputs_first=True)),
    **dict.fromkeys(("granitemoe", "granitemoehybrid"), Fused("input_linear.weight", "output_linear.weight")),
    "gpt_oss": Fused(join=_interleaved, inputs_first=True),
}


def with_published_experts(tensors: Mapping[str, Tensor], kind: str) -> dict[str, Tensor]:
    """Returns the tensors with MLX's stacks of experts laid out as the architecture's publisher has them."""
    # Of another architecture, a stack that is just called `experts` may be its publisher's.
    has_plain_stacks = kind in PLAINLY_STACKED and any(name.endswith(".experts.up_proj.weight") for name in tensors)
    named: list[tuple[str, Tensor]] = []
    for name, tensor in tensors.items():
        if not (found := STACK.fullmatch(name)) or not (has_plain_stacks or ".switch_" in name):
            named.append((name, tensor))
            continue
        block, projection, part = found.groups()
        require_shape(tensor, len(tensor.shape) == (3 if part == "weight" else 2))
        if kind not in FUSED:
            own = EXPERT_NAMES.get(kind, {}).get(projection, projection)
            named += [(f"{block}.experts.{n}.{own}.{part}", matrix_of(tensor, n)) for n in range(tensor.shape[0])]
        elif projection == "up_proj":
            _partner(tensors, name, "up_proj", "gate_proj")
        else:
            named.append(_fused(tensors, found, FUSED[kind]))
    return by_name(named)


def _fused(tensors: Mapping[str, Tensor], stack: re.Match[str], layout: Fused) -> tuple[str, Tensor]:
    block, projection, part = stack.groups()
    name, tensor = layout.down, tensors[stack[0]]
    if projection == "gate_proj":
        name = layout.gate_and_up
        tensor = combined([tensor, _partner(tensors, stack[0], "gate_proj", "up_proj")], layout.join)
    if part == "bias":
        return f"{block}.{name}_bias", tensor
    return f"{block}.{name}", moved_axis(tensor, 2, 1) if layout.inputs_first else tensor


def with_whole_latent_projections(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Joins the halves of each latent projection.

    In DeepSeek's attention, MLX keeps the key's and the value's part of `kv_b_proj` apart, with a matrix a head.
    """
    joined = dict(tensors)
    for name in [name for name in tensors if name.endswith(".embed_q.weight")]:
        keys, values = joined.pop(name), _partner(tensors, name, "embed_q", "unembed_out")
        del joined[name.replace("embed_q", "unembed_out")]
        require_shape(keys, len(keys.shape) == 3)
        heads = combined([moved_axis(keys, 2, 1), values], _one_above_the_other)
        joined[name.replace("embed_q", "kv_b_proj")] = as_one_matrix(heads)
    return joined


def with_granites_shared_mlp(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Restores Granite's shared MLP. In a Granite 4 without experts, MLX makes a usual MLP of it."""
    joined = dict(tensors)
    for name in [name for name in tensors if name.endswith(".mlp.gate_proj.weight")]:
        layer = name.removesuffix(".mlp.gate_proj.weight")
        gate, up, down = (_partner(tensors, name, "gate_proj", each) for each in ("gate_proj", "up_proj", "down_proj"))
        require_shape(up, up.shape == gate.shape)
        joined = {other: tensor for other, tensor in joined.items() if not other.startswith(f"{layer}.mlp.")}
        joined[f"{layer}.shared_mlp.input_linear.weight"] = stacked([gate, up])
        joined[f"{layer}.shared_mlp.output_linear.weight"] = down
    return joined


def _partner(tensors: Mapping[str, Tensor], name: str, own: str, other: str) -> Tensor:
    if (wanted := name.replace(own, other)) not in tensors:
        raise UserError(
            f"{tensors[name].origin} is there, but {wanted} is missing. Convert the model with mlx-lm again."
        )
    return tensors[wanted]

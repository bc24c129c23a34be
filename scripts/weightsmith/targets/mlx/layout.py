"""Where mlx-lm's classes want each of a checkpoint's tensors, and which of them get codes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from weightsmith.model.grid import unnested
from weightsmith.model.projections import OTHER_PART
from weightsmith.model.tensors import Tensor
from weightsmith.targets.mlx.support import GROUP

WEIGHTS_FILE = "model.safetensors"
PARTS = ("weight", "scales", "biases")
EXPERT = re.compile(r"(.*)\.experts\.\d+\.(\w+\.weight)")
# A router's near ties decide which experts run, and these matrices are tiny.
KEPT_IN_FLOATS = re.compile(r".*\.(mlp\.gate|shared_expert_gate|router\.proj|in_proj_[ab])\.weight")
# transformers adds 1 to these as it runs.
QWEN_NORMS = re.compile(r".*(\.(input_layernorm|post_attention_layernorm|q_norm|k_norm)|model\.norm)\.weight")


@dataclass(frozen=True)
class Placed:
    sources: list[str]
    """One tensor of the checkpoint, or a matrix of each expert."""
    is_stack: bool
    has_codes: bool
    has_one_added: bool
    is_convolution: bool
    """MLX has its last two axes the other way round."""


def layout_of(tensors: Mapping[str, Tensor], model_type: str) -> dict[str, Placed]:
    """Takes tensors with their experts apart, and returns those of the language model by mlx-lm's names."""
    sources: dict[str, list[str]] = {}
    for name in filter(lambda name: not OTHER_PART.search(name), tensors):
        sources.setdefault(_renamed(name, model_type), []).append(name)
    is_qwen3_5, layout = model_type.startswith("qwen3_5"), {}
    for own, names in sources.items():
        first = tensors[names[0]]
        is_matrix = len(first.shape) == 2 and own.endswith(".weight")
        layout[own] = Placed(
            sources=sorted(names, key=lambda name: list(map(int, re.findall(r"\d+", name)))),
            is_stack=bool(EXPERT.fullmatch(names[0])),
            has_codes=is_matrix and not first.shape[1] % GROUP and not KEPT_IN_FLOATS.fullmatch(own),
            has_one_added=is_qwen3_5 and bool(QWEN_NORMS.fullmatch(own)),
            is_convolution=own.endswith(".conv1d.weight"),
        )
    return layout


def part_names(name: str) -> list[str]:
    """Returns the names of a matrix's codes, scales and biases."""
    return [f"{name.removesuffix('.weight')}.{part}" for part in PARTS]


def _renamed(name: str, model_type: str) -> str:
    stack = "experts.switch_glu" if model_type.startswith("gemma4") else "switch_mlp"
    name = EXPERT.sub(rf"\1.{stack}.\2", name)
    if model_type == "gemma4" or model_type.startswith("qwen3_5"):
        return "language_model." + unnested(name)
    return name

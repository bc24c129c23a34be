"""Which tensor is a GGUF's head, and the type that it gets where llama.cpp's rounding of its inputs does harm."""

from collections.abc import Collection, Mapping
from pathlib import Path

from weightsmith.base.jsonfiles import read_json
from weightsmith.model.gguf.tensor_types import TYPE_LAYOUTS

HEAD_NOISE = "head_noise"
"""The role of head_noise.py's output."""
HEAD_NOISE_FILE = "noise.json"
BLOCK_VALUES = {layout.name: layout.block_values for layout in TYPE_LAYOUTS.values()}
# For the head's usual types, the widest with blocks of 32 that is no larger.
WITH_SHORT_BLOCKS = {"Q6_K": "Q5_1", "Q5_K": "Q5_0"}
# A KL that is several times what those types' coarser weights cost.
HARMFUL_NOISE = 0.05


def head_among(names: Collection[str]) -> str:
    """Returns the head's name. A tied model has only its embedding."""
    return "output.weight" if "output.weight" in names else "token_embd.weight"


def head_noise(inputs: Path, kind: str) -> float:
    """Returns the KL that the rounding of its inputs adds to a head of this type, or 0 if that was not measured."""
    if not (inputs / HEAD_NOISE).exists():
        return 0.0
    noise: dict[str, float] = read_json(inputs / HEAD_NOISE / HEAD_NOISE_FILE)
    return noise.get(str(BLOCK_VALUES[kind]), 0.0)


def with_quiet_head(types: Mapping[str, str], inputs: Path) -> dict[str, str]:
    """Returns the types, with short blocks for a head whose long ones would do harm."""
    head = head_among(types)
    other = WITH_SHORT_BLOCKS.get(types.get(head, ""))
    if other and head_noise(inputs, types[head]) - head_noise(inputs, other) > HARMFUL_NOISE:
        return {**types, head: other}
    return dict(types)

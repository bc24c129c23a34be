"""What a lossless GGUF of the model holds, read from the checkpoint through the converter's tensor map."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from weightsmith.model.gguf.file import read_gguf
from weightsmith.model.names import Shape
from weightsmith.model.tensor_map import TensorMap, mapped_tensor, read_map
from weightsmith.model.tensors import Tensor

COMPUTED_FILE = "computed.gguf"
"""Lies beside the map, with all the converter's keys and the tensors that the map can't give bit for bit."""
MATRICES = re.compile(
    r"(token_embd|per_layer_token_embd|output|blk\.\d+\.("
    r"attn_(q|k|v|qkv|q_a|q_b|kv_b|gate|output)|ffn_(gate|up|gate_up|down)(_exps|_chexps|_shexp)?|ssm_(in|out)"
    r"|shortconv\.(in|out)_proj|(time|channel)_mix_(key|value|receptance|gate|output)"
    r"))\.weight"
)
# Under some of those names, an architecture may have a small gate with one row for each head.
SHORTEST_SIDE = 64


@dataclass(frozen=True)
class Converted:
    metadata: dict[str, Any]
    tensors: dict[str, Tensor]
    """By their GGUF names, in the file's order. Those that are only moved have the checkpoint's type."""
    map: TensorMap
    computed: frozenset[str]
    """The names of those whose values the converter has stored."""


def read_converted(folder: Path, checkpoint: Mapping[str, Tensor]) -> Converted:
    """Returns the keys and lazy tensors. Takes the output of a step that maps, and the checkpoint's tensors."""
    tensor_map, file = read_map(folder), read_gguf(folder / COMPUTED_FILE)
    tensors = {
        name: file.tensors[name].decoded() if name in file.tensors else mapped_tensor(mapped, checkpoint)
        for name, mapped in tensor_map.items()
    }
    return Converted(file.metadata, tensors, tensor_map, frozenset(file.tensors))


def is_always_quantized(name: str, shape: Shape) -> bool:
    """Returns whether llama-quantize rounds this tensor in every architecture, so that llama.cpp takes any type for it.

    These hold nearly all of a model's weights. A matrix that is missed here only takes more disk.
    """
    return len(shape) > 1 and min(shape[-2:]) >= SHORTEST_SIDE and MATRICES.fullmatch(name) is not None

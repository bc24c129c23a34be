"""The hyperparameters and rotary frequencies that llama.cpp takes from a file, defaults included."""

import math
from typing import Any

import numpy as np

from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.checks.settings import check_settings, with_whole_context
from weightsmith.model.gguf.file import GgufFile
from weightsmith.model.gguf.names import ROPE_DIVISORS, ROPE_LISTS
from weightsmith.model.tensors import Array
from weightsmith.records.verdict import Verdict

KEYS = {
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "layers": "block_count",
    "heads": "attention.head_count",
    "kv_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "context": "context_length",
    "epsilon": "attention.layer_norm_rms_epsilon",
}
YARN_ROTATIONS = (32, 1)


def check_file_settings(file: GgufFile, expected: Json, verdict: Verdict) -> None:
    """Holds a family's sizes, epsilon and rotary frequencies against the `expected` ones of transformers."""
    prefix = f"{file.metadata['general.architecture']}."
    stated = {key.removeprefix(prefix): value for key, value in file.metadata.items() if key.startswith(prefix)}
    found: dict[str, Any] = {name: stated.get(key) for name, key in KEYS.items()}
    found["kv_heads"] = found["kv_heads"] or found["heads"]
    found["head_dim"] = found["head_dim"] or found["hidden_size"] // found["heads"]
    found["vocabulary"] = len(file.metadata["tokenizer.ggml.tokens"])
    original = stated.get("rope.scaling.original_context_length", found["context"])
    found["short_context"] = original if ROPE_LISTS["long_factor"] in file.tensors else None
    width = stated.get("rope.dimension_count", found["head_dim"])
    found["rotary"] = {regime: _rotation(file, stated, width, original, regime) for regime in ("short", "long")}
    keys = {name: prefix + key for name, key in KEYS.items()}
    check_settings(expected, with_whole_context(found, expected), verdict, keys)


def _rotation(file: GgufFile, stated: Json, width: int, original: int, regime: str) -> Json:
    theta = stated.get("rope.freq_base", 10000.0)
    frequencies: Array = theta ** -(np.arange(0, width, 2) / width)
    if name := next((n for n in (ROPE_DIVISORS, ROPE_LISTS[f"{regime}_factor"]) if n in file.tensors), None):
        frequencies = frequencies / file.tensors[name].decoded().whole()
    kind = stated.get("rope.scaling.type", "linear")
    factor = 1.0 if kind == "none" else stated.get("rope.scaling.factor") or stated.get("rope.scale_linear") or 1.0
    scale = stated.get("rope.scaling.attn_factor", 1.0)
    stretched: Array = np.ones(width // 2)
    if kind == "yarn":
        low, high = (width * math.log(original / (n * 2 * math.pi)) / (2 * math.log(theta)) for n in YARN_ROTATIONS)
        low, high = max(0, math.floor(low)), min(width - 1, math.ceil(high))
        stretched = np.clip((np.arange(width // 2) - low) / max(0.001, high - low), 0, 1)
        scale *= 1 + 0.1 * math.log(factor)
    return {"frequencies": frequencies * (1 - stretched + stretched / factor), "scale": scale}

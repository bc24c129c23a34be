"""The rotary frequencies themselves, for formats that hold a table and not the settings."""

import math

import numpy as np

from weightsmith.base.jsonfiles import Json
from weightsmith.model.gguf.rope import llama3_divisors
from weightsmith.model.rope import ORIGINAL_CONTEXT, Rope
from weightsmith.model.tensors import F32, Array


def frequencies(rope: Rope, *, long: bool = False) -> Array:
    """Returns the angle by which each pair of dimensions turns from one position to the next.

    `long` picks long rope's second list. Dynamic scaling has no table.
    """
    # In float64, because the last bit of a float32 power differs between processors.
    plain: Array = rope.theta ** -(np.arange(0, rope.width, 2) / rope.width)
    if rope.kind == "linear":
        plain /= rope.scaling["factor"]
    elif rope.kind == "llama3":
        plain /= llama3_divisors(rope)
    elif rope.kind == "longrope":
        plain /= rope.scaling["long_factor" if long else "short_factor"]
    elif rope.kind == "yarn":
        stretched = _yarn_ramp(rope)
        plain *= 1 - stretched + stretched / rope.scaling["factor"]
    return plain.astype(F32)


def attention_factor(rope: Rope) -> float:
    """Returns what the cosines and sines are multiplied by."""
    if rope.kind == "yarn" and "attention_factor" not in rope.scaling:
        return _yarn_factor(rope.scaling)
    return float(rope.scaling.get("attention_factor", 1.0))


def _yarn_ramp(rope: Rope) -> Array:
    def pair_turning(times: float) -> float:
        return rope.width * math.log(rope.scaling[ORIGINAL_CONTEXT] / (times * math.tau), rope.theta) / 2

    low, high = pair_turning(rope.scaling.get("beta_fast", 32)), pair_turning(rope.scaling.get("beta_slow", 1))
    if rope.scaling.get("truncate", True):
        low, high = math.floor(low), math.ceil(high)
    low, high = max(low, 0), min(high, rope.width - 1)
    ramp: Array = np.clip((np.arange(rope.width // 2) - low) / (high - low or 0.001), 0, 1)
    return ramp


def _yarn_factor(scaling: Json) -> float:
    growth = 0.1 * math.log(max(scaling["factor"], 1))
    if "mscale" in scaling and "mscale_all_dim" in scaling:
        return float((1 + growth * scaling["mscale"]) / (1 + growth * scaling["mscale_all_dim"]))
    return 1 + growth

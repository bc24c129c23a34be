"""A GGUF file's keys and rope tensors to a spec, with llama.cpp's defaults."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.model.config import MAX_HEAD_DIM, MAX_LAYERS, read_spec
from weightsmith.model.families import BY_MODEL_TYPE
from weightsmith.model.fields import Fields
from weightsmith.model.gguf.file import GgufFile
from weightsmith.model.gguf.names import ROPE_DIVISORS, ROPE_LISTS, gguf_name
from weightsmith.model.gguf.rope import llama3_divisors
from weightsmith.model.names import EMBEDDING, HEAD
from weightsmith.model.rope import DEFAULT_THETA, ORIGINAL_CONTEXT, Rope, llama3_scaling, longrope_attention_factor
from weightsmith.model.spec import Spec
from weightsmith.model.tensors import Array
from weightsmith.sources.source import Source

# Converters work in float32, and the blend multiplies its error by the factor.
TOLERANCE = 2e-5
META_CONTEXT, META_HIGH = 8192, 4.0


def shortest_decimal(value: Any) -> Any:
    """Returns the shortest number that rounds to a float32, which is what the config once said."""
    with np.errstate(over="ignore"):
        return float(str(np.float32(value))) if isinstance(value, float) else value


def read_settings(file: GgufFile, source: Source) -> Spec:
    """Returns the spec that a GGUF's keys and tensors describe, and refuses one of no family."""
    origin = source.layout.weights[0]
    keys = Fields({key: shortest_decimal(value) for key, value in file.metadata.items()}, origin)
    name = keys.text("general.architecture")
    family = BY_MODEL_TYPE.get(name)
    if family is None or family.gguf_architecture != name or keys.values.get(f"{name}.expert_count"):
        known = ", ".join(sorted({family.gguf_architecture for family in BY_MODEL_TYPE.values()}))
        raise UserError(f"{origin}: this `{name}` model is not supported. Use a dense model of one of these: {known}.")
    if gguf_name(EMBEDDING) not in file.tensors:
        raise UserError(f"{origin}: {gguf_name(EMBEDDING)} is missing. Name a whole model, and not an adapter.")
    hidden_size, heads = keys.size(f"{name}.embedding_length"), keys.size(f"{name}.attention.head_count")
    head_dim = keys.size(f"{name}.attention.key_length", hidden_size // heads, most=MAX_HEAD_DIM)
    width = keys.size(f"{name}.rope.dimension_count", head_dim, most=head_dim)
    context = keys.size(f"{name}.context_length")
    if not keys.has(f"{name}.rope.freq_base"):
        source.notes.inferred("The file states no rope base; llama.cpp's default, 10000, is used.")
    config = {
        "model_type": family.model_type,
        "vocab_size": file.tensors[gguf_name(EMBEDDING)].shape[0],
        "hidden_size": hidden_size,
        "intermediate_size": keys.size(f"{name}.feed_forward_length"),
        "num_hidden_layers": keys.size(f"{name}.block_count", most=MAX_LAYERS),
        "num_attention_heads": heads,
        "num_key_value_heads": keys.size(f"{name}.attention.head_count_kv", heads),
        "head_dim": head_dim,
        "partial_rotary_factor": width / head_dim,
        "max_position_embeddings": context,
        "sliding_window": keys.values.get(f"{name}.attention.sliding_window") or None,
        "rms_norm_eps": keys.real(f"{name}.attention.layer_norm_rms_epsilon"),
        "rope_theta": keys.real(f"{name}.rope.freq_base", DEFAULT_THETA),
        "rope_scaling": _scaling(file, keys, f"{name}.rope", source, context, width),
        "tie_word_embeddings": gguf_name(HEAD) not in file.tensors,
        "attention_bias": "blk.0.attn_q.bias" in file.tensors,
        "mlp_bias": "blk.0.ffn_up.bias" in file.tensors,
    }
    spec = read_spec(config, source.notes, origin)
    return replace(spec, rope=_with_divisors(spec.rope, file, source)) if ROPE_DIVISORS in file.tensors else spec


def _scaling(file: GgufFile, keys: Fields, rope: str, source: Source, context: int, width: int) -> Json | None:
    original = keys.size(f"{rope}.scaling.original_context_length", context)
    if all(name in file.tensors for name in ROPE_LISTS.values()):
        lists = {
            key: [1.0] * (width // 2)
            if source.headers_only
            else list(map(shortest_decimal, _values(file, name, width)))
            for key, name in ROPE_LISTS.items()
        }
        stated, usual = (
            keys.real(f"{rope}.scaling.attn_factor", 1.0),
            longrope_attention_factor(context / original, original),
        )
        factor = usual if np.float32(usual) == np.float32(stated) else stated
        return {"rope_type": "longrope", ORIGINAL_CONTEXT: original, "attention_factor": factor, **lists}
    kind = keys.text(f"{rope}.scaling.type", "linear")
    factor = keys.values.get(f"{rope}.scaling.factor") or keys.values.get(f"{rope}.scale_linear") or 1
    if kind == "none" or factor == 1:
        return None
    return {"rope_type": kind, "factor": factor, ORIGINAL_CONTEXT: original}


def _values(file: GgufFile, name: str, width: int) -> list[float]:
    tensor = file.tensors[name].decoded()
    if tensor.shape != (width // 2,):
        raise UserError(f"{tensor.origin} should have {width // 2} values. Download the file again.")
    values: list[float] = tensor.whole().astype(np.float32).tolist()
    return values


def _with_divisors(rope: Rope, file: GgufFile, source: Source) -> Rope:
    divisors = np.array(_values(file, ROPE_DIVISORS, rope.width))
    if source.headers_only and not divisors.any():
        source.notes.inferred(f"llama3 rope scaling will be worked back from {ROPE_DIVISORS}, once that is fetched.")
        return replace(rope, kind="llama3")
    if (divisors == 1).all():
        return rope
    if rope.kind != "default" or not (scaling := scaling_from_divisors(divisors, rope)):
        raise UserError(
            f"{source.layout.weights[0]}: no llama3 rope scaling gives its {ROPE_DIVISORS}, and without it the "
            "model would go wrong on long texts. Use the model that this file was made from."
        )
    source.notes.inferred(f"{ROPE_DIVISORS} is llama3 rope scaling with the factor {scaling['factor']:g}.")
    return replace(rope, kind="llama3", scaling=scaling)


def scaling_from_divisors(divisors: Array, rope: Rope) -> Json | None:
    """Returns the llama3 rope scaling that gives a GGUF's divisors.

    None if no llama3 scaling gives these. Only ratios are in the divisors, so `low_freq_factor` is 1.
    """
    if divisors.shape != (rope.width // 2,) or not (np.isfinite(divisors) & (divisors > 0)).all():
        return None
    wavelengths = 2 * math.pi * rope.theta ** (np.arange(0, rope.width, 2) / rope.width)
    with np.errstate(all="ignore"):
        for scaling in _candidates(divisors.astype(np.float64), wavelengths):
            if all(0 < value < math.inf for value in scaling.values()) and scaling["high_freq_factor"] > 1:
                recomputed = llama3_divisors(replace(rope, kind="llama3", scaling=scaling))
                if np.allclose(recomputed, divisors, rtol=TOLERANCE, atol=0):
                    return scaling
    return None


def _candidates(divisors: Array, wavelengths: Array) -> Iterator[Json]:
    factor = float(f"{divisors[-1]:.7g}")
    yield llama3_scaling(factor)
    # The longest wavelength may still lie on the ramp.
    blend = (META_CONTEXT / wavelengths[-1] - 1) / (META_HIGH - 1)
    yield llama3_scaling(round(float((1 - blend) / (1 / divisors[-1] - blend)), 3))
    between = (divisors != 1) & (divisors != divisors[-1])
    blends = (1 / divisors[between] - 1 / factor) / (1 - 1 / factor)
    if between.sum() >= 2 and np.isfinite(blends).all():
        slope, intercept = np.polyfit(1 / wavelengths[between], blends, 1)
        if 1 <= (original := -slope / intercept) < 1 << 26:
            for digits in (2, 6):
                yield llama3_scaling(factor, high=round(float(1 - 1 / intercept), digits), original=round(original))
    for power in range(4, 21):
        yield llama3_scaling(factor, original=1 << power)

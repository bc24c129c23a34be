"""A model's hyperparameters as GGUF keys, and its rope scaling as keys or tensors."""

import gguf
import numpy as np

from weightsmith.model.gguf.names import ROPE_DIVISORS, ROPE_LISTS
from weightsmith.model.gguf.rope import llama3_divisors
from weightsmith.model.rope import ORIGINAL_CONTEXT, Rope
from weightsmith.model.spec import Spec
from weightsmith.model.tensors import F32, Array
from weightsmith.targets.gguf.support import longest_context, refuse_inexpressible

# Their files state a sliding window, and llama.cpp does not use it.
WINDOW_IS_IGNORED = ("phi3", "phimoe")


def add_settings(writer: gguf.GGUFWriter, spec: Spec) -> None:
    """Adds a family's hyperparameters, and refuses those that llama.cpp can't express."""
    refuse_inexpressible(spec)
    writer.add_vocab_size(spec.vocab_size)
    writer.add_context_length(longest_context(spec))
    writer.add_embedding_length(spec.hidden_size)
    writer.add_feed_forward_length(spec.intermediate_size)
    writer.add_block_count(spec.layers)
    writer.add_head_count(spec.heads)
    writer.add_head_count_kv(spec.kv_heads)
    writer.add_key_length(spec.head_dim)
    writer.add_value_length(spec.head_dim)
    writer.add_layer_norm_rms_eps(spec.norm_eps)
    if spec.family.sliding_window and spec.family.gguf_architecture != "llama":
        writer.add_sliding_window(spec.sliding_window or 0)
    rope = spec.rope
    writer.add_rope_freq_base(rope.theta)
    writer.add_rope_dimension_count(rope.width)
    if rope.kind in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope.kind))
        writer.add_rope_scaling_factor(rope.scaling["factor"])
    if rope.kind in ("yarn", "longrope"):
        writer.add_rope_scaling_orig_ctx_len(rope.scaling[ORIGINAL_CONTEXT])
    if rope.kind == "longrope":
        writer.add_rope_scaling_attn_factors(rope.scaling["attention_factor"])


def end_context_at_window(writer: gguf.GGUFWriter, window: int | None) -> int | None:
    """Shortens the context that upstream's converter wrote, if llama.cpp ignores the window. Returns the new one."""
    keys = writer.kv_data[0]
    slides = f"{writer.arch}.attention.sliding_window" in keys and writer.arch not in WINDOW_IS_IGNORED
    if window is None or slides:
        return None
    keys.pop(f"{writer.arch}.context_length", None)
    writer.add_context_length(window)
    return window


def rope_tensors(rope: Rope) -> dict[str, Array]:
    """Returns the tensors in which llama.cpp takes Llama 3's and LongRoPE's scaling, by their names."""
    if rope.kind == "llama3":
        return {ROPE_DIVISORS: llama3_divisors(rope)}
    if rope.kind == "longrope":
        return {name: np.array(rope.scaling[key], F32) for key, name in ROPE_LISTS.items()}
    return {}

"""Computes products and attention and decodes rows as the gate does, beside ggml's own kernels and the gguf package."""

from ctypes import byref, c_float, c_int64, c_size_t, c_void_p

import gguf
import llama_cpp as llama
import numpy as np

from weightsmith.evaluate.runtimes.llamacpp import kernels
from weightsmith.evaluate.runtimes.llamacpp.graph import Arena, dequantize, ggml

# No tile of rows or of tokens divides these, and neither do the runs that the kernel takes at once.
ROWS, WIDTH, TOKENS = 100, 768, 70
KEYS, HEADS = 256, 6
POSITIONS, PLACES = np.arange(100, 100 + TOKENS)[:, None], np.arange(KEYS)
CAUSAL = PLACES <= POSITIONS
ATTENTIONS = {
    "causal": {},
    "a key for each head": {"key_heads": HEADS},
    "other widths": {"key_width": 100, "value_width": 40},
    "a sliding window": {"sees": CAUSAL & (PLACES > POSITIONS - 21)},
    "mixed sequences": {"sees": CAUSAL & (PLACES % 3 == POSITIONS % 3)},
    "a tile that sees nothing": {"sees": CAUSAL & (POSITIONS > 140)},
    "all keys": {"sees": np.ones_like(CAUSAL)},
    "sharp scores": {"scale": 2.0},
}
NOT_TAKEN = {"a soft cap": {"cap": 30.0}, "ALiBi": {"bias": 8.0}, "sinks": {"has_sinks": True}}


def answer(decoded_types, may_use_vnni):
    if not may_use_vnni:
        kernels.has_vnni = lambda: False
    llama.llama_backend_init()
    # Several tiles, of which the last is short.
    kernels.VALUES_A_TILE = 32 * WIDTH
    kinds = map(gguf.GGMLQuantizationType, (*kernels.IN_KERNEL, *kernels.IN_BLAS) if kernels.KERNEL.exists() else ())
    return {
        "products": {kind.name: [product_errors(kind, draw) for draw in (heavy_tails, extremes)] for kind in kinds},
        "attention": {name: attention_error(**each) for name, each in ATTENTIONS.items() if kernels.KERNEL.exists()},
        "left_to_ggml": {name: attention_error(**each) is None for name, each in NOT_TAKEN.items()},
        "shows_overflow": kernels.KERNEL.exists() and bool(np.isnan(attention_error(first_key=np.inf))),
        "decoded_otherwise": [name for name in decoded_types if not decodes_alike(gguf.GGMLQuantizationType[name])],
    }


def heavy_tails(random, count):
    return random.standard_t(3, (count, WIDTH))


def extremes(random, count):
    """Rows whose every code is at an end of its range, where a narrow sum would overflow."""
    signs = random.choice([-1, 1], (count, WIDTH))
    signs[::2] = signs[::2, :1]
    return signs * random.uniform(1, 2, (count, 1))


def product_errors(kind, draw):
    """Returns how far our product is from ggml's, and how far one with unrounded activations would be."""
    random = np.random.default_rng(0)
    values, given = (draw(random, count).astype(np.float32) for count in (ROWS, TOKENS))
    with Arena(2, 4 * ROWS * WIDTH) as arena:
        weights, inputs = arena.tensor(kind, WIDTH, ROWS), arena.tensor(llama.GGML_TYPE_F32, WIDTH, TOKENS)
        addresses = map(c_void_p, (values.ctypes.data, weights.data))
        ggml("quantize_chunk", c_size_t, kind, *addresses, *map(c_int64, (0, ROWS, WIDTH)), None)
        inputs.values()[:] = given
        node = arena.computed(arena.node("mul_mat", weights, inputs))
        wanted = node.values().copy()
        node.values()[:] = 0
        assert kernels.is_slow_in_ggml(node)
        kernels.compute(node, 2)
        unrounded = given @ arena.computed(arena.node("cast", weights, llama.GGML_TYPE_F32)).values()[0, 0].T
        return [float(np.linalg.norm(each - wanted) / np.linalg.norm(wanted)) for each in (node.values(), unrounded)]


def attention_error(
    sees=CAUSAL, key_heads=2, key_width=64, value_width=64, scale=0.125, bias=0, cap=0, has_sinks=False, first_key=1
):
    """Returns how far our attention is from ggml's, or None if it is left to ggml. NaN if ours is not finite."""
    random = np.random.default_rng(0)
    with Arena(2, 1 << 20) as arena:

        def tensor(values, kind):
            given = arena.tensor(llama.GGML_TYPE_F32, *values.shape[::-1])
            given.values()[:] = values
            return arena.node("cast", given, kind)

        def by_heads(values, kind):
            """As in llama.cpp, where a token's heads lie together."""
            return arena.node("permute", tensor(values, kind), 0, 2, 1, 3)

        drawn_keys = random.normal(size=(KEYS, key_heads, key_width))
        drawn_keys[0] *= first_key
        queries = by_heads(random.normal(size=(TOKENS, HEADS, key_width)), llama.GGML_TYPE_F32)
        keys = by_heads(drawn_keys, llama.GGML_TYPE_F16)
        values = by_heads(random.normal(size=(KEYS, key_heads, value_width)), llama.GGML_TYPE_F16)
        mask = tensor(np.where(sees, 0, -np.inf), llama.GGML_TYPE_F16)
        node = arena.node("flash_attn_ext", queries, keys, values, mask, *map(c_float, (scale, bias, cap)))
        if has_sinks:
            ggml("flash_attn_ext_add_sinks", None, byref(node), byref(tensor(np.ones(HEADS), llama.GGML_TYPE_F32)))
        if not kernels.is_slow_in_ggml(node):
            return None
        wanted = np.nan_to_num(arena.computed(node).values())
        node.values()[:] = 1
        kernels.compute(node, 2)
        return float(np.linalg.norm(node.values() - wanted) / np.linalg.norm(wanted))


def decodes_alike(kind):
    rows = np.random.default_rng(0).integers(0, 256, (8, 4 * gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    with np.errstate(all="ignore"):
        return np.array_equal(dequantize(rows, kind), gguf.dequantize(rows, kind), equal_nan=True)

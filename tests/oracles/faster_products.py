"""Computes products and decodes rows as the gate does, beside ggml's own kernels and the gguf package."""

from ctypes import c_int64, c_size_t, c_void_p

import gguf
import llama_cpp as llama
import numpy as np

from weightsmith.evaluate.runtimes.llamacpp import products
from weightsmith.evaluate.runtimes.llamacpp.graph import Arena, dequantize, ggml

# No tile of rows or of tokens divides these, and neither do the runs that the kernel takes at once.
ROWS, WIDTH, TOKENS = 100, 768, 70


def answer(decoded_types, may_use_vnni):
    if not may_use_vnni:
        products.has_vnni = lambda: False
    llama.llama_backend_init()
    # Several tiles, of which the last is short.
    products.VALUES_A_TILE = 32 * WIDTH
    kinds = map(gguf.GGMLQuantizationType, (*products.IN_KERNEL, *products.IN_BLAS) if products.KERNEL.exists() else ())
    return {
        "products": {kind.name: [product_errors(kind, draw) for draw in (heavy_tails, extremes)] for kind in kinds},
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
        assert products.is_slow_in_ggml(node)
        products.multiply(node, 2)
        unrounded = given @ arena.computed(arena.node("cast", weights, llama.GGML_TYPE_F32)).values()[0, 0].T
        return [float(np.linalg.norm(each - wanted) / np.linalg.norm(wanted)) for each in (node.values(), unrounded)]


def decodes_alike(kind):
    rows = np.random.default_rng(0).integers(0, 256, (8, 4 * gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    with np.errstate(all="ignore"):
        return np.array_equal(dequantize(rows, kind), gguf.dequantize(rows, kind), equal_nan=True)

"""Computes products and decodes rows as the gate does, beside ggml's own kernels and the gguf package."""

from ctypes import c_int64, c_size_t, c_void_p

import gguf
import llama_cpp as llama
import numpy as np

from weightsmith.evaluate.runtimes.llamacpp import products
from weightsmith.evaluate.runtimes.llamacpp.graph import Arena, dequantize, ggml

ROWS, WIDTH, TOKENS = 100, 256, 70


def answer(decoded_types):
    llama.llama_backend_init()
    # Several tiles, of which the last is short.
    products.VALUES_A_TILE = 32 * WIDTH
    return {
        "products": {gguf.GGMLQuantizationType(kind).name: product_errors(kind) for kind in products.ACTIVATIONS},
        "decoded_otherwise": [name for name in decoded_types if not decodes_alike(gguf.GGMLQuantizationType[name])],
    }


def product_errors(kind):
    """Returns how far our product is from ggml's, and how far one with unrounded activations would be."""
    random = np.random.default_rng(0)
    values, given = (random.standard_t(3, (count, WIDTH)).astype(np.float32) for count in (ROWS, TOKENS))
    with Arena(2, 4 * ROWS * WIDTH) as arena:
        weights, inputs = arena.tensor(kind, WIDTH, ROWS), arena.tensor(products.F32, WIDTH, TOKENS)
        addresses = map(c_void_p, (values.ctypes.data, weights.data))
        ggml("quantize_chunk", c_size_t, kind, *addresses, *map(c_int64, (0, ROWS, WIDTH)), None)
        inputs.values()[:] = given
        node = arena.computed(arena.node("mul_mat", weights, inputs))
        wanted = node.values().copy()
        node.values()[:] = 0
        assert products.is_slow_in_ggml(node)
        products.multiply(node, 2)
        unrounded = given @ arena.computed(arena.node("cast", weights, products.F32)).values()[0, 0].T
        return [float(np.linalg.norm(each - wanted) / np.linalg.norm(wanted)) for each in (node.values(), unrounded)]


def decodes_alike(kind):
    rows = np.random.default_rng(0).integers(0, 256, (8, 4 * gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    with np.errstate(all="ignore"):
        return np.array_equal(dequantize(rows, kind), gguf.dequantize(rows, kind), equal_nan=True)

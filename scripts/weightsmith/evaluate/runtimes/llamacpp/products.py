"""Computes some of llama.cpp's matrix products in OpenBLAS, on the very operands that ggml's kernel would multiply.

On x86-64, ggml multiplies a batch by these types at about half of OpenBLAS's speed. So ggml only rounds the activations
and decodes both operands, and the result differs from its own only as two orders of a float32 sum do. Its BLAS backend
is of no use here: that leaves the activations unrounded, and decodes the whole head at once.
"""

import ctypes
import platform
from ctypes import c_bool, c_float, c_void_p
from typing import Any

import llama_cpp as llama
import numpy as np

from weightsmith.evaluate.runtimes.llamacpp.graph import Arena, Node, ggml

F32, F16, Q5_0, Q8_0, I32, BF16 = 0, 1, 6, 8, 26, 30
# By the type of the weights, the one to which ggml rounds the activations. Its kernels for most others are fast.
ACTIVATIONS = {F16: F16, BF16: BF16, Q5_0: Q8_0, Q8_0: Q8_0}
# On Arm, ggml's kernels have instructions for 8 and 16 bits that OpenBLAS does not use.
IS_FASTER = platform.machine() == "x86_64"
# For fewer, decoding the weights would take longer than is saved.
FEWEST_TOKENS = 64
VALUES_A_TILE = 1 << 22
NO_OPERATION = 0
ROW_MAJOR, AS_IT_IS, TRANSPOSED = 101, 111, 112


def products_in_blas(threads: int) -> Any:
    """Returns a `cb_eval` that takes those products over. Keep it for as long as its context."""
    operations: dict[int, int] = {}

    def callback(address: int, is_asking: bool, _: Any) -> bool:
        node = Node.from_address(address)
        if not is_asking:
            node.op = operations.pop(address)
            multiply(node, threads)
        elif is_slow_in_ggml(node):
            # ggml passes over the node, and then shows it.
            operations[address], node.op = node.op, NO_OPERATION
        return not is_asking or address in operations

    return llama.ggml_backend_sched_eval_callback(callback)


def is_slow_in_ggml(node: Node) -> bool:
    """Tells whether a node multiplies many tokens by one whole matrix of such a type, as it lies in the file."""
    if node.operation() != "MUL_MAT":
        return False
    weights, inputs = map(Node.from_address, node.src[:2])
    is_plain = weights.op == NO_OPERATION and not weights.extra and weights.ne[2:] == [1, 1]
    is_batch = inputs.type == F32 and _rows(inputs) >= FEWEST_TOKENS
    return weights.type in ACTIVATIONS and is_plain and is_batch and ggml("is_contiguous", c_bool, ctypes.byref(inputs))


def multiply(node: Node, threads: int) -> None:
    """Fills a product's node, and decodes only a tile of its weights at a time."""
    weights, inputs = map(Node.from_address, node.src[:2])
    width, count, tokens = weights.ne[0], weights.ne[1], _rows(inputs)
    step, blas = max(VALUES_A_TILE // width, 1), ctypes.CDLL("libopenblas.so.0")
    with Arena(threads, 3 * tokens * width) as arena:
        # A tensor of its own, or the graph would reach back through the whole model.
        given = arena.tensor(F32, width, tokens)
        given.data = inputs.data
        rounded = _decoded(arena, arena.node("cast", given, ACTIVATIONS[weights.type]), range(tokens))
        for start in range(0, count, step):
            rows = range(start, min(start + step, count))
            with Arena(threads, len(rows) * width) as own:
                tile, outputs = _decoded(own, weights, rows), node.data + start * node.nb[0]
                blas.cblas_sgemm(
                    *(ROW_MAJOR, AS_IT_IS, TRANSPOSED, tokens, len(rows), width),
                    *(c_float(1), c_void_p(rounded.data), width, c_void_p(tile.data), width),
                    *(c_float(0), c_void_p(outputs), count),
                )


def _decoded(arena: Arena, matrix: Node, rows: range) -> Node:
    numbers, listed = arena.tensor(I32, len(rows)), np.array(rows, np.int32)
    numbers.data = listed.ctypes.data
    return arena.computed(arena.node("get_rows", matrix, numbers))


def _rows(node: Node) -> int:
    return int(node.ne[1] * node.ne[2] * node.ne[3])

"""Computes llama.cpp's products and attention for many tokens faster than ggml, from the very same operands.

ggml still rounds the activations, so a result differs from its own only as two orders of a float32 sum do. Types of up
to 6 bits go to containers/llamacpp/products.c, as does Q8_0 with VNNI, and the others to OpenBLAS. ggml's own BLAS
backend is of no use here: it leaves the activations unrounded, and decodes the whole head at once. Attention
goes to containers/llamacpp/attention.c.
"""

import ctypes
import sys
from ctypes import c_bool, c_float, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import llama_cpp as llama
import numpy as np

from weightsmith.evaluate.runtimes.llamacpp.graph import NO_OPERATION, Arena, Node, ggml
from weightsmith.model.gguf.tensor_types import TYPE_NUMBERS as TYPES

# It is compiled only for AVX2. On Arm, ggml's kernels have instructions of their own for 8 bits.
KERNEL = Path(sys.prefix) / "lib/libgate-kernels.so"
IN_KERNEL = [TYPES[name] for name in ("Q4_0", "Q5_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K")]
# Each with the type to which ggml rounds a batch's activations for it.
ROUNDED_TO = {"F16": "F32", "BF16": "BF16", "Q8_0": "Q8_0", "IQ4_NL": "Q8_0", "MXFP4": "Q8_0"}
IN_BLAS = {TYPES[weights]: TYPES[activations] for weights, activations in ROUNDED_TO.items()}
# For fewer, unpacking the weights would take longer than is saved.
FEWEST_TOKENS = dict.fromkeys(IN_KERNEL, 4) | {TYPES["Q4_0"]: 2, TYPES["Q5_0"]: 2, TYPES["Q8_0"]: 2}
FEWEST_TOKENS_IN_BLAS = 64
# For fewer, ggml's attention rounds its queries and sums to float16.
FEWEST_TOKENS_IN_ATTENTION = 64
ATTENTION_BLOCK = 8
VALUES_A_TILE = 1 << 22
ATTENTION = "FLASH_ATTN_EXT"
ROW_MAJOR, AS_IT_IS, TRANSPOSED = 101, 111, 112

_library = cache(ctypes.CDLL)


def faster_kernels(threads: int) -> Any:
    """Returns a `cb_eval` that takes those operations over. Keep it for as long as its context."""
    operations: dict[int, int] = {}

    def callback(address: int, is_asking: bool, _: Any) -> bool:
        node = Node.from_address(address)
        if not is_asking:
            node.op = operations.pop(address)
            compute(node, threads)
        elif is_slow_in_ggml(node):
            # ggml passes over the node, and then shows it.
            operations[address], node.op = node.op, NO_OPERATION
        return not is_asking or address in operations

    return llama.ggml_backend_sched_eval_callback(callback)


def is_slow_in_ggml(node: Node) -> bool:
    """Tells whether `compute` takes this node."""
    operation = node.operation()
    return _is_usual_product(node) if operation == "MUL_MAT" else operation == ATTENTION and _is_usual_attention(node)


def _is_usual_attention(node: Node) -> bool:
    """Tells whether many tokens of one stream attend to a float16 cache, under one mask and with nothing else."""
    has_bias_or_cap, has_sinks_or_rows = any(node.op_params[1:3]), any(node.src[4:])
    if has_bias_or_cap or has_sinks_or_rows or not node.src[3]:
        return False
    queries, keys, values, mask = map(Node.from_address, node.src[:4])
    return bool(
        queries.type == TYPES["F32"]
        and keys.type == values.type == mask.type == TYPES["F16"]
        and queries.ne[1] >= FEWEST_TOKENS_IN_ATTENTION
        and queries.ne[3] == mask.ne[2] == 1
        and keys.ne[2] == values.ne[2]
        and keys.ne[1] % ATTENTION_BLOCK == values.ne[0] % ATTENTION_BLOCK == 0
    )


def _is_usual_product(node: Node) -> bool:
    """Tells whether a node multiplies many tokens by one whole matrix of such a type, as it lies in the file."""
    weights, inputs = map(Node.from_address, node.src[:2])
    is_plain = weights.op == NO_OPERATION and not weights.extra and weights.ne[2:] == [1, 1]
    fewest = FEWEST_TOKENS[weights.type] if _is_for_kernel(weights.type) else FEWEST_TOKENS_IN_BLAS
    is_batch = inputs.type == TYPES["F32"] and _rows(inputs) >= fewest
    is_known = weights.type in IN_KERNEL or weights.type in IN_BLAS
    return is_known and is_plain and is_batch and ggml("is_contiguous", c_bool, ctypes.byref(inputs))


def compute(node: Node, threads: int) -> None:
    """Fills the node of such a product or attention."""
    if node.operation() == ATTENTION:
        _library(str(KERNEL)).attend(ctypes.byref(node), threads, has_vnni())
    elif _is_for_kernel(Node.from_address(node.src[0]).type):
        _library(str(KERNEL)).multiply(ctypes.byref(node), threads, has_vnni())
    else:
        _multiply_in_blas(node, threads)


def _is_for_kernel(kind: int) -> bool:
    return kind in IN_KERNEL or (kind == TYPES["Q8_0"] and has_vnni())


@cache
def has_vnni() -> bool:
    """Tells whether the processor has AVX-512's products of bytes."""
    return bool(ctypes.CFUNCTYPE(c_bool)(("has_vnni", _library(str(KERNEL))))())


def _multiply_in_blas(node: Node, threads: int) -> None:
    """Decodes only a tile of the weights at a time."""
    weights, inputs = map(Node.from_address, node.src[:2])
    width, count, tokens = weights.ne[0], weights.ne[1], _rows(inputs)
    step, blas = max(VALUES_A_TILE // width, 1), _library("libopenblas.so.0")
    with Arena(threads, 3 * tokens * width) as arena:
        # A tensor of its own, or the graph would reach back through the whole model.
        given = arena.tensor(TYPES["F32"], width, tokens)
        given.data = inputs.data
        rounded = _decoded(arena, arena.node("cast", given, IN_BLAS[weights.type]), range(tokens))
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
    numbers, listed = arena.tensor(TYPES["I32"], len(rows)), np.array(rows, np.int32)
    numbers.data = listed.ctypes.data
    return arena.computed(arena.node("get_rows", matrix, numbers))


def _rows(node: Node) -> int:
    return int(node.ne[1] * node.ne[2] * node.ne[3])

"""The nodes of ggml's graph, as llama.cpp shows them to a callback. The bindings have nothing of ggml."""

import ctypes
from collections.abc import Callable
from ctypes import POINTER, c_bool, c_char, c_char_p, c_float, c_int32, c_int64, c_size_t, c_void_p
from typing import Any

import llama_cpp as llama
import numpy as np

from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.model.gguf.tensor_types import TYPE_LAYOUTS

# By its name alone, which gives the one that libllama has loaded.
_library = ctypes.CDLL("libggml-cpu.so")
# For the graph itself, and for each thread's row in float32.
SPARE_BYTES = 1 << 20
NO_OPERATION = 0


class Node(ctypes.Structure):
    """The start of `ggml_tensor`. Weights that have been repacked for their kernel have an `extra`."""

    _fields_ = (
        *(("type", c_int32), ("buffer", c_void_p), ("ne", c_int64 * 4), ("nb", c_size_t * 4), ("op", c_int32)),
        *(("op_params", c_int32 * 16), ("flags", c_int32), ("src", c_void_p * 10), ("view_src", c_void_p)),
        *(("view_offs", c_size_t), ("data", c_void_p), ("name", c_char * 64), ("extra", c_void_p)),
    )

    def operation(self) -> str:
        """Returns the name of what computes it, such as `ROPE`, or `NONE` for a weight or an input."""
        return str(ggml("op_desc", c_char_p, ctypes.byref(self)).decode())

    def values(self) -> Logits:
        """Returns a float32 node's values, in place."""
        first = np.ctypeslib.as_array(ctypes.cast(self.data, POINTER(c_float)), (1,))
        return np.lib.stride_tricks.as_strided(first, self.ne[::-1], self.nb[::-1])


def ggml(function: str, result: Any, *arguments: Any) -> Any:
    """Calls `ggml_<function>`, whose result has this C type."""
    found = getattr(_library, f"ggml_{function}")
    found.restype = result
    return found(*arguments)


class _ArenaSettings(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


class Arena:
    """A context for a small graph of our own, with room for so many float32 values."""

    def __init__(self, threads: int = 1, values: int = 0) -> None:
        size = values * ctypes.sizeof(c_float) + (1 + threads) * SPARE_BYTES
        self._threads, self._context = threads, c_void_p(ggml("init", c_void_p, _ArenaSettings(size, None, False)))

    def __enter__(self) -> "Arena":
        return self

    def __exit__(self, *_: object) -> None:
        ggml("free", None, self._context)

    def tensor(self, kind: int, *sides: int) -> Node:
        """Makes a tensor of this type. Its innermost side comes first."""
        return self.node("new_tensor", kind, len(sides), (c_int64 * len(sides))(*sides))

    def node(self, operation: str, *operands: Any) -> Node:
        """Makes the node of `ggml_<operation>`, and does not compute it."""
        arguments = (ctypes.byref(each) if isinstance(each, Node) else each for each in operands)
        return Node.from_address(ggml(operation, c_void_p, self._context, *arguments))

    def computed(self, node: Node) -> Node:
        """Computes a node and all that it depends on, and returns it."""
        graph = c_void_p(ggml("new_graph", c_void_p, self._context))
        ggml("build_forward_expand", None, graph, ctypes.byref(node))
        ggml("graph_compute_with_ctx", c_int32, self._context, graph, self._threads)
        return node


def dequantize(rows: Logits, kind: int) -> Logits:
    """Decodes rows of bytes with ggml's own function for their type, which is several times as fast as `gguf`'s."""
    name, packed = ggml("type_name", c_char_p, int(kind)).decode(), np.ascontiguousarray(rows)
    if not hasattr(_library, f"dequantize_row_{name}"):
        raise NotImplementedError
    layout = TYPE_LAYOUTS[kind]
    values = np.empty((*rows.shape[:-1], rows.shape[-1] // layout.block_bytes * layout.block_values), np.float32)
    _library[f"dequantize_row_{name}"](c_void_p(packed.ctypes.data), c_void_p(values.ctypes.data), c_int64(values.size))
    return values


def after_each(operation: str, visit: Callable[[Node], None]) -> Any:
    """Returns a `cb_eval` that visits each node of one operation. Keep it for as long as its context."""

    def callback(address: int, is_asking: bool, _: Any) -> bool:
        if is_asking:
            return Node.from_address(address).operation() == operation
        visit(Node.from_address(address))
        return True

    return llama.ggml_backend_sched_eval_callback(callback)


def _recompute_geglu(node: Node) -> None:
    if node.src[1]:
        gate, up = (Node.from_address(address).values() for address in node.src[:2])
        node.values()[:] = 0.5 * gate * (1 + np.tanh(0.7978845608 * gate * (1 + 0.044715 * gate * gate))) * up


# On a CPU ggml takes GELU from a float16 table, and that noise sends tokens to other experts.
EXACT_GELU = after_each("GEGLU", _recompute_geglu)

"""The nodes of ggml's graph, as llama.cpp shows them to a callback. The bindings have nothing of ggml."""

import ctypes
import sys
from collections.abc import Callable
from ctypes import POINTER, c_char, c_char_p, c_float, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import llama_cpp as llama
import numpy as np

from weightsmith.evaluate.metrics.logits import Logits

_library = ctypes.CDLL(str(Path(sys.prefix) / "lib/libggml-cpu.so"))


class Node(ctypes.Structure):
    """The start of `ggml_tensor`."""

    _fields_ = (
        *(("type", c_int32), ("buffer", c_void_p), ("ne", c_int64 * 4), ("nb", c_size_t * 4), ("op", c_int32)),
        *(("op_params", c_int32 * 16), ("flags", c_int32), ("src", c_void_p * 10), ("view_src", c_void_p)),
        *(("view_offs", c_size_t), ("data", c_void_p), ("name", c_char * 64)),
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

"""The rotary frequencies that llama.cpp really uses, whatever architecture and keys it takes them from.

Each rope operation of its graph is repeated on unit vectors, and the angles at the second position are the frequencies.
"""

import ctypes
from ctypes import POINTER, c_bool, c_int32, c_int64, c_size_t, c_void_p

import llama_cpp as llama
import numpy as np

from weightsmith.evaluate.runtimes.llamacpp.graph import Node, after_each, ggml
from weightsmith.evaluate.runtimes.llamacpp.library import Runtime

POSITIONS = 2
ARENA_BYTES = 1 << 20
# The mode in which a pair is two neighbours. In all others it is one value of each half.
NEIGHBOURS = 0


class Arena(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


def rotations(runtime: Runtime) -> list[list[float]]:
    """Returns each distinct list of frequencies, as read from the graph's ROPE nodes while it runs."""
    found: list[tuple[float, ...]] = []
    callback = after_each("ROPE", lambda node: found.append(_frequencies(node)))
    with runtime.context(POSITIONS, POSITIONS, cb_eval=callback) as context:
        runtime.decode(context, [0] * POSITIONS, 0)
    return [list(each) for each in dict.fromkeys(found)]


def _frequencies(node: Node) -> tuple[float, ...]:
    width, mode = node.op_params[1], node.op_params[2]
    first, second = (np.s_[::2], np.s_[1::2]) if mode == NEIGHBOURS else (np.s_[: width // 2], np.s_[width // 2 :])
    arena = c_void_p(ggml("init", c_void_p, Arena(ARENA_BYTES, None, False)))
    units = ggml("new_tensor_3d", POINTER(Node), arena, llama.GGML_TYPE_F32, *map(c_int64, (width, 1, POSITIONS)))
    places = ggml("new_tensor_1d", POINTER(Node), arena, llama.GGML_TYPE_I32, c_int64(POSITIONS))
    turned = ggml("rope", POINTER(Node), arena, units, places, width, NEIGHBOURS)
    graph = c_void_p(ggml("new_graph", c_void_p, arena))
    ggml("build_forward_expand", None, graph, turned)
    # With the model's settings, positions and factors.
    turned[0].op_params, turned[0].src[1], turned[0].src[2] = node.op_params, node.src[1], node.src[2]
    given, result = units[0].values(), turned[0].values()[0, 1, 0]
    given[..., first], given[..., second] = 1, 0
    ggml("graph_compute_with_ctx", c_int32, arena, graph, 1)
    angles = tuple(np.arctan2(result[second], result[first]).tolist())
    ggml("free", None, arena)
    return angles

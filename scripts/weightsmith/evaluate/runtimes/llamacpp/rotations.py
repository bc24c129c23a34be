"""The rotary frequencies that llama.cpp really uses, whatever architecture and keys it takes them from.

Each rope operation of its graph is repeated on unit vectors, and the angles at the second position are the frequencies.
"""

import ctypes

import llama_cpp as llama
import numpy as np

from weightsmith.evaluate.runtimes.llamacpp.graph import Arena, Node, after_each
from weightsmith.evaluate.runtimes.llamacpp.streaming import StreamingRuntime

POSITIONS = 2
# The mode in which a pair is two neighbours. In all others it is one value of each half.
NEIGHBOURS = 0


def rotations(runtime: StreamingRuntime) -> list[list[float]]:
    """Returns each distinct list of frequencies, as read from the graph's ROPE nodes while it runs."""
    found: list[tuple[float, ...]] = []
    callback = after_each("ROPE", lambda node: found.append(_frequencies(node)))
    # The angles depend on no weight, so llama.cpp gets none.
    with runtime.context_on_holes(POSITIONS, POSITIONS, cb_eval=callback) as context:
        runtime.decode(context, [0] * POSITIONS, 0)
    return [list(each) for each in dict.fromkeys(found)]


def _frequencies(node: Node) -> tuple[float, ...]:
    width, mode = node.op_params[1], node.op_params[2]
    first, second = (np.s_[::2], np.s_[1::2]) if mode == NEIGHBOURS else (np.s_[: width // 2], np.s_[width // 2 :])
    with Arena() as arena:
        units = arena.tensor(llama.GGML_TYPE_F32, width, 1, POSITIONS)
        units.values()[..., first], units.values()[..., second] = 1, 0
        turned = arena.node("rope", units, arena.tensor(llama.GGML_TYPE_I32, POSITIONS), width, NEIGHBOURS)
        # The model's settings, and copies of its positions and factors that lead back to no other node.
        copies = [address and _detached(Node.from_address(address)) for address in node.src[1:3]]
        turned.op_params, turned.src[1:3] = node.op_params, [each and ctypes.addressof(each) for each in copies]
        result = arena.computed(turned).values()[0, 1, 0]
        return tuple(np.arctan2(result[second], result[first]).tolist())


def _detached(node: Node) -> Node:
    copy = Node.from_buffer_copy(node)
    copy.op, copy.src[:] = 0, [None] * len(copy.src)
    return copy

"""llama.cpp on float32 weights that are in no file: each is handed over when an operation needs it.

llama.cpp builds its graph from a *skeleton*, a GGUF with the model's keys and small tensors, and holes in place of its
matrices. So neither disk nor memory holds more than one operation's matrices in float32. The head is by far the
largest, so its product is computed here, a block of rows at a time.
"""

import struct
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from ctypes import c_bool, c_int32, c_void_p
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO

import llama_cpp as llama
import numpy as np

from weightsmith.base.step import Job
from weightsmith.evaluate.runtimes.llamacpp.graph import NO_OPERATION, Node, ggml
from weightsmith.evaluate.runtimes.llamacpp.library import Runtime
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.model.gguf.converted import COMPUTED_FILE, is_always_quantized, read_converted
from weightsmith.model.gguf.header import USUAL_ALIGNMENT, read_layout
from weightsmith.model.gguf.tensor_types import TYPE_LAYOUTS, stored_bytes
from weightsmith.model.tensor_map import MAP
from weightsmith.model.tensors import F32, Array, Tensor, widened

# Q1_0 and Q4_0. llama.cpp reads a whole file as it maps it, so the holes get the smallest type that fits their rows.
HOLE_TYPES = (41, 2)
# The magic, the version and the count of tensors.
OPENING = struct.Struct("<4sIQ")


class StreamingRuntime(Runtime):
    """Computes in float32 throughout, with the keys of the GGUF file `keys` and with `tensors` by their GGUF names."""

    def __init__(self, keys: Path, tensors: Mapping[str, Tensor], scratch: Path, threads: int) -> None:
        types = {name: _skeleton_type(name, tensor) for name, tensor in tensors.items()}
        self._matrices = {name.encode(): tensors[name] for name, kind in types.items() if kind in HOLE_TYPES}
        # By their addresses, the operands that have been given float32 values, with those and their former fields.
        self._lent: dict[int, tuple[Array, Node]] = {}
        with TemporaryFile(dir=scratch) as skeleton:
            _write_skeleton(skeleton, keys, tensors, types)
            super().__init__(Path(f"/proc/self/fd/{skeleton.fileno()}"), threads, exact=True)

    @contextmanager
    def context(self, length: int, batch: int, **settings: Any) -> Iterator[int]:
        """Yields a context that is handed its weights. A `cb_eval` among the settings still sees its nodes."""
        other, errors = settings.pop("cb_eval", lambda *_: False), []
        heads: dict[int, int] = {}

        def callback(address: int, is_asking: bool, _: Any) -> bool:
            try:
                node, is_wanted = Node.from_address(address), other(address, True, None)
                if is_asking and self._is_head(node):
                    heads[address], node.op = node.op, NO_OPERATION
                    return True
                if is_asking:
                    # ggml computes up to the first node that is asked for, and then shows it.
                    return self._lend(node) or is_wanted
                if address in heads:
                    node.op = heads.pop(address)
                    self._multiply(node)
                if is_wanted:
                    other(address, False, None)
                self._take_back()
            except Exception as error:
                # ctypes would only print it.
                errors.append(error)
            return not is_asking

        own = llama.ggml_backend_sched_eval_callback(callback)
        with super().context(length, batch, cb_eval=own, **settings) as context:
            yield context
        if errors:
            raise errors[0]

    def context_on_holes(self, length: int, batch: int, **settings: Any) -> AbstractContextManager[int]:
        """Returns a context whose matrices stay zero, which is enough to look at the graph."""
        return super().context(length, batch, **settings)

    def _is_head(self, node: Node) -> bool:
        """Tells whether the node is the product with a whole matrix that has a row for each token."""
        if node.operation() != "MUL_MAT":
            return False
        weights, inputs = map(Node.from_address, node.src[:2])
        is_whole = weights.type in HOLE_TYPES and not weights.view_src and weights.ne[1:] == [self.size, 1, 1]
        return is_whole and inputs.type == llama.GGML_TYPE_F32 and all(inputs.ne)

    def _multiply(self, node: Node) -> None:
        weights, inputs = map(Node.from_address, node.src[:2])
        matrix, given, outputs = self._matrices[weights.name], inputs.values(), node.values()
        for start, stop in matrix.spans():
            outputs[..., start:stop] = given @ widened(matrix.read(start, stop)).T

    def _lend(self, node: Node) -> bool:
        """Points the node's operands that lie in holes at their float32 values. Returns whether there were any."""
        if self._matrix_under(node):
            # It is only a view, which computes nothing.
            return False
        for address in filter(None, dict.fromkeys(node.src)):
            operand = Node.from_address(address)
            if matrix := self._matrix_under(operand):
                values = _widened(matrix, _rows_looked_up(node, operand), self.threads)
                self._lent[address] = values, Node.from_buffer_copy(operand)
                layout = TYPE_LAYOUTS[operand.type]
                strides = [size // layout.block_bytes * layout.block_values * F32.itemsize for size in operand.nb]
                offset = operand.view_offs // layout.block_bytes * layout.block_values * F32.itemsize
                operand.type, operand.data = llama.GGML_TYPE_F32, values.ctypes.data + offset
                operand.nb[:] = [F32.itemsize, *strides[1:]]
        return bool(self._lent)

    def _take_back(self) -> None:
        for address, (_, former) in self._lent.items():
            operand = Node.from_address(address)
            operand.type, operand.data, operand.nb = former.type, former.data, former.nb
        self._lent.clear()

    def _matrix_under(self, node: Node) -> Tensor | None:
        if node.type not in HOLE_TYPES:
            return None
        return self._matrices[(Node.from_address(node.view_src) if node.view_src else node).name]


def open_conversion(job: Job) -> StreamingRuntime:
    """Returns llama.cpp on the unrounded conversion that a step's inputs `map` and `checkpoint` describe."""
    converted = read_converted(job.inputs / MAP, read_any_checkpoint(job.inputs / "checkpoint").tensors)
    return StreamingRuntime(job.inputs / MAP / COMPUTED_FILE, converted.tensors, job.scratch, job.threads)


def _rows_looked_up(node: Node, operand: Node) -> set[int] | None:
    """Returns the rows that the node takes from an embedding table, or None if it may read all of the operand."""
    if node.operation() != "GET_ROWS" or operand.view_src or operand.ne[2] > 1:
        return None
    ids = Node.from_address(node.src[1])
    # Any but the graph's inputs may be yet to be computed.
    if ids.operation() != "NONE" or not ggml("is_contiguous", c_bool, c_void_p(node.src[1])):
        return None
    return set((c_int32 * int(np.prod(ids.ne))).from_address(ids.data))


def _widened(matrix: Tensor, rows: set[int] | None, threads: int) -> Array:
    # Pages that are never written take no memory.
    values = np.zeros(matrix.shape, F32)

    def fill(span: tuple[int, int]) -> None:
        values[slice(*span)] = widened(matrix.read(*span))

    # An input that llama.cpp has not filled may hold any number.
    spans = matrix.spans() if rows is None else ((row, row + 1) for row in rows if 0 <= row < matrix.shape[0])
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill, spans))
    return values


def _skeleton_type(name: str, tensor: Tensor) -> int:
    if is_always_quantized(name, tensor.shape):
        for kind in HOLE_TYPES:
            if tensor.shape[-1] % TYPE_LAYOUTS[kind].block_values == 0:
                return kind
    return int(llama.GGML_TYPE_F32)


def _write_skeleton(file: BinaryIO, keys: Path, tensors: Mapping[str, Tensor], types: Mapping[str, int]) -> None:
    with keys.open("rb") as source:
        header = source.read(read_layout(keys).keys_end)
    magic, version, _ = OPENING.unpack_from(header)
    file.write(OPENING.pack(magic, version, len(tensors)) + header[OPENING.size :])
    offsets, end = {}, 0
    for name, tensor in tensors.items():
        label, sides = name.encode(), tensor.shape[::-1]
        file.write(
            struct.pack(f"<Q{len(label)}sI{len(sides)}QIQ", len(label), label, len(sides), *sides, types[name], end)
        )
        offsets[name], end = end, _aligned(end + stored_bytes(tensor.shape, types[name]))
    start = _aligned(file.tell())
    for name, tensor in tensors.items():
        if types[name] not in HOLE_TYPES:
            file.seek(start + offsets[name])
            file.writelines(widened(tensor.read(*span)).tobytes() for span in tensor.spans())
    file.truncate(start + end)
    file.flush()


def _aligned(position: int) -> int:
    return position + -position % USUAL_ALIGNMENT

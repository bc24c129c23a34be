"""Builds a graph with onnx-ir, while its weights stream into the external data file."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from weightsmith.base.outputs import HashedFile
from weightsmith.base.step import Progress
from weightsmith.model.quantized import CODED, Rounded
from weightsmith.model.tensors import F32, Array, DType, Tensor, largest_bits, mapped_blocks, raw
from weightsmith.quantize.plain import round_groups
from weightsmith.targets.floats import narrowed, narrowed_block

DATA_FILE = "model.onnx.data"
MICROSOFT = "com.microsoft"
# A runtime can map a tensor that starts on a page.
ALIGNMENT = 4096
IR_VERSION = 10
WIDER = "Ask for onnx-fp32 or onnx-portable-fp32 instead."

Operand = ir.Value | None


def onnx_type(dtype: DType) -> ir.DataType:
    """Returns ONNX's name for one of numpy's types."""
    return ir.DataType.from_numpy(dtype)


class Graph:
    def __init__(self, data: HashedFile, opset: int, threads: int, progress: Progress) -> None:
        self._data, self.threads, self._progress = data, threads, progress
        self._graph = ir.Graph([], [], nodes=[], opset_imports={"": opset}, name="decoder")
        self._counts: Counter[str] = Counter()
        self.scope = "model"
        """Opens the names of the nodes that follow."""

    def input(self, name: str, dtype: DType, shape: Sequence[int | str]) -> ir.Value:
        """Declares an input. A string in its shape names a dimension that varies."""
        self._graph.inputs.append(ir.val(name, onnx_type(dtype), ir.Shape(shape)))
        return self._graph.inputs[-1]

    def output(self, value: ir.Value, name: str, dtype: DType, shape: Sequence[int | str]) -> None:
        """Declares a value as an output. The logits go first, whenever they are added."""
        value.name, value.dtype, value.shape = name, onnx_type(dtype), ir.Shape(shape)
        self._graph.outputs.insert(0 if name == "logits" else len(self._graph.outputs), value)

    def ops(self, count: int, kind: str, *inputs: Operand, domain: str = "", **attributes: Any) -> list[ir.Value]:
        """Adds a node with `count` outputs, named by the scope and a running number, and returns those."""
        self._counts[label := f"/{self.scope}/{kind}"] += 1
        node = ir.node(
            kind, inputs, attributes, domain=domain, num_outputs=count, name=f"{label}_{self._counts[label]}"
        )
        for number, value in enumerate(node.outputs):
            value.name = f"{node.name}:{number}"
        self._graph.opset_imports.setdefault(domain, 1)
        self._graph.append(node)
        return list(node.outputs)

    def op(self, kind: str, *inputs: Operand, **attributes: Any) -> ir.Value:
        """Adds a node with one output, and returns that."""
        return self.ops(1, kind, *inputs, **attributes)[0]

    def cast(self, value: ir.Value, source: DType, target: DType) -> ir.Value:
        """Converts a value, with no node where the types are the same."""
        return value if source == target else self.op("Cast", value, to=onnx_type(target).value)

    def constant(self, values: Any, dtype: Any = np.int64, name: str | None = None) -> ir.Value:
        """Returns a small constant that is kept in the graph's own file. Equal ones are shared."""
        array = np.array(values, dtype)
        name = name or f"{array.dtype}:{array.tolist()}"
        return self._graph.initializers.get(name) or self._register(ir.tensor(array, name=name))

    def stored(self, name: str, kind: ir.DataType, shape: Sequence[int], blocks: Iterable[Array]) -> ir.Value:
        """Streams a tensor's blocks into the data file, from the start of a page."""
        self._data.write(bytes(-self._data.tell() % ALIGNMENT))
        offset = self._data.tell()
        for block in blocks:
            self._data.write(raw(block).data)
        length = self._data.tell() - offset
        return self._register(ir.ExternalTensor(DATA_FILE, offset, length, kind, shape=ir.Shape(shape), name=name))

    def stored_array(self, name: str, array: Array) -> ir.Value:
        """Writes an array that is already in memory to the data file."""
        return self.stored(name, onnx_type(array.dtype), array.shape, [array])

    def weight(self, name: str, tensor: Tensor, dtype: DType) -> ir.Value:
        """Returns a float weight, which is stored once however often it is asked for."""
        blocks = self._blocks(narrowed(tensor, dtype, WIDER), raw)
        return self._graph.initializers.get(name) or self.stored(name, onnx_type(dtype), tensor.shape, blocks)

    def rounded(self, tensor: Tensor, size: int, bits: int, dtype: DType, *, zero_points: bool) -> Iterator[Rounded]:
        """Yields a matrix's blocks of rows, each rounded in groups of `size`."""

        def work(block: Array) -> Rounded:
            # A weight that the activations' type can't hold would overflow once it is dequantised.
            if block.dtype != CODED and dtype != F32:
                largest = np.array([largest_bits(block)], f"u{block.itemsize}").view(block.dtype)
                narrowed_block(largest, dtype, tensor.origin, WIDER)
            return round_groups(block, size, bits, dtype, zero_points=zero_points)

        return self._blocks(tensor, work)

    def save(self, path: Path, metadata: dict[str, str]) -> None:
        """Writes the graph's own file, with the same bytes every time."""
        model = ir.Model(self._graph, ir_version=IR_VERSION, producer_name="weightsmith", metadata_props=metadata)
        path.write_bytes(ir.to_proto(model).SerializeToString(deterministic=True))

    def _blocks(self, tensor: Tensor, work: Callable[[Array], Any]) -> Iterator[Any]:
        yield from mapped_blocks(tensor, work, self.threads)
        self._progress.advance(tensor.size)

    def _register(self, tensor: ir.TensorProtocol) -> ir.Value:
        value = ir.Value(name=tensor.name, const_value=tensor)
        self._graph.register_initializer(value)
        return value

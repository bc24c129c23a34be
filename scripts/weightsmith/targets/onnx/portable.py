"""The dialect of standard operators that TensorRT 10.3 parses. Every cast is in the graph."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from weightsmith.model.grid import Grid
from weightsmith.model.quantized import packed
from weightsmith.model.tensors import F32, Array, Tensor
from weightsmith.targets.onnx.decoder import EMBEDDING_MODULE, INT64, TOKENS, Decoder, Pair


class PortableDecoder(Decoder):
    def grid_of(self, module: str, bits: int) -> Grid | None:
        """Returns a symmetric grid: in blocks for 4 bits where those divide the rows, and else in whole rows of 8."""
        width, size = self.tensors[f"{module}.weight"].shape[1], self.precisions.block_size
        if module == EMBEDDING_MODULE:
            return None
        if bits == 4 and width % size == 0:
            return Grid(size, self.dtype.name)
        return Grid(width, self.dtype.name, bits=8, zero=128)

    def prepare(self, ids: ir.Value) -> None:
        """Declares the positions, and computes their cosines and sines."""
        graph = self.graph
        positions = graph.op("Unsqueeze", graph.input("position_ids", INT64, TOKENS), graph.constant([1]))
        last = graph.op("Unsqueeze", self._slice(positions, -1, np.iinfo(INT64).max), graph.constant([-1]))
        rotation = self.rotation(positions, last)
        self._cosines, self._sines = (graph.op("Concat", half, half, axis=-1) for half in rotation)
        self._ids = ids
        self._mask: ir.Value | None = None

    def embed(self, ids: ir.Value) -> ir.Value:
        """Looks the tokens up in a float table, since TensorRT gathers from no other."""
        name = f"{EMBEDDING_MODULE}.weight"
        return self.graph.op("Gather", self.graph.weight(name, self.tensors[name], self.dtype), ids)

    def project(self, state: ir.Value, modules: Sequence[str]) -> list[ir.Value]:
        """Multiplies by each matrix on its own."""
        graph, results = self.graph, []
        for module in modules:
            product = graph.op("MatMul", state, self._matrix(module))
            if bias := self.tensors.get(f"{module}.bias"):
                product = graph.op("Add", product, graph.weight(f"{module}.bias", bias, self.dtype))
            results.append(product)
        return results

    def norm(self, state: ir.Value, module: str) -> ir.Value:
        """Spells RMSNorm out, in float32."""
        graph = self.graph
        wide = graph.cast(state, self.dtype, F32)
        mean = graph.op("ReduceMean", graph.op("Mul", wide, wide), graph.constant([-1]))
        root = graph.op("Sqrt", graph.op("Add", mean, graph.constant(self.spec.norm_eps, F32, "norm.epsilon")))
        weight = graph.weight(f"{module}.weight", self.tensors[f"{module}.weight"], self.dtype)
        return graph.op("Mul", graph.cast(graph.op("Div", wide, root), F32, self.dtype), weight)

    def attend(self, queries: ir.Value, keys: ir.Value, values: ir.Value, past: Pair) -> tuple[ir.Value, Pair]:
        """Spells attention out, with a float32 softmax, and returns a longer copy of the cache."""
        graph, spec = self.graph, self.spec
        queries, keys, values = (
            graph.op("Transpose", self.reshape(state, -1, spec.head_dim), perm=[0, 2, 1, 3])
            for state in (queries, keys, values)
        )
        keys = graph.op("Concat", past[0], self._rotated(keys), axis=2)
        values = graph.op("Concat", past[1], values, axis=2)
        # Scaled before the product, which could otherwise overflow float16.
        queries = graph.op("Mul", self._rotated(queries), graph.constant(spec.head_dim**-0.5, self.dtype))
        groups = graph.constant([0, spec.kv_heads, spec.heads // spec.kv_heads, -1, spec.head_dim])
        shared_keys, shared_values = (graph.op("Unsqueeze", cache, graph.constant([2])) for cache in (keys, values))
        transposed = graph.op("Transpose", shared_keys, perm=[0, 1, 2, 4, 3])
        scores = graph.cast(graph.op("MatMul", graph.op("Reshape", queries, groups), transposed), self.dtype, F32)
        weights = graph.op("Softmax", graph.op("Add", scores, self._causal_mask(past[0])), axis=-1)
        mixed = graph.op("MatMul", graph.cast(weights, F32, self.dtype), shared_values)
        return self.reshape(graph.op("Transpose", mixed, perm=[0, 3, 1, 2, 4]), -1), (keys, values)

    def _slice(self, value: ir.Value, start: int, stop: int) -> ir.Value:
        return self.graph.op("Slice", value, *(self.graph.constant([bound]) for bound in (start, stop, -1)))

    def _rotated(self, heads: ir.Value) -> ir.Value:
        graph, width, head_dim = self.graph, self.spec.rope.width, self.spec.head_dim
        turning = heads if width == head_dim else self._slice(heads, 0, width)
        first, second = self._slice(heads, 0, width // 2), self._slice(heads, width // 2, width)
        quarter_turn = graph.op("Concat", graph.op("Neg", second), first, axis=-1)
        turned = graph.op("Add", graph.op("Mul", turning, self._cosines), graph.op("Mul", quarter_turn, self._sines))
        return turned if width == head_dim else graph.op("Concat", turned, self._slice(heads, width, head_dim), axis=-1)

    def _causal_mask(self, past: ir.Value) -> ir.Value:
        if self._mask is None:
            graph, one = self.graph, self.graph.constant(1)
            cached = self.length_of(past, 2)
            total = graph.op("Add", cached, self.length_of(self._ids, 1))
            asking = graph.op("Unsqueeze", graph.op("Range", cached, total, one), graph.constant([1]))
            seen = graph.op("Range", graph.constant(0), total, one)
            hidden = graph.constant(np.finfo(F32).min, F32)
            self._mask = graph.op("Where", graph.op("LessOrEqual", seen, asking), graph.constant(0, F32), hidden)
            if window := self.spec.sliding_window:
                expired = graph.op("Add", seen, graph.constant(window, name="attention.sliding_window"))
                self._mask = graph.op("Where", graph.op("LessOrEqual", expired, asking), hidden, self._mask)
        return self._mask

    def _matrix(self, module: str) -> ir.Value:
        """As [inputs, outputs]. The embedding stays float, since TensorRT gathers from nothing else."""
        graph, weight = self.graph, self.tensors[f"{module}.weight"]
        bits = None if module == EMBEDDING_MODULE else self.bits[module]
        if bits == 4 and weight.shape[1] % self.precisions.block_size == 0:
            return self._in_4_bits(module, weight)
        stored = self._in_8_bits(module, weight) if bits else graph.weight(f"{module}.weight", weight, self.dtype)
        return graph.op("Transpose", stored, perm=[1, 0])

    def _in_8_bits(self, module: str, weight: Tensor) -> ir.Value:
        graph, scales = self.graph, []

        def codes() -> Iterator[Array]:
            for rounded in graph.rounded(weight, weight.shape[1], 8, self.dtype, zero_points=False):
                scales.append(rounded.scales[:, 0])
                # From codes around 128 to signed ones.
                yield rounded.codes ^ 0x80

        stored = graph.stored(f"{module}.weight", ir.DataType.INT8, weight.shape, codes())
        return graph.op(
            "DequantizeLinear", stored, graph.stored_array(f"{module}.scales", np.concatenate(scales)), axis=0
        )

    def _in_4_bits(self, module: str, weight: Tensor) -> ir.Value:
        """TensorRT wants these transposed in the file, so one matrix's codes are held at a time."""
        graph, size = self.graph, self.precisions.block_size
        blocks = list(graph.rounded(weight, size, 4, self.dtype, zero_points=False))
        lines = (np.concatenate([b.codes[:, k : k + size] for b in blocks]).T for k in range(0, weight.shape[1], size))
        signed = (packed(codes.ravel() ^ 8) for codes in lines)
        stored = graph.stored(f"{module}.weight", ir.DataType.INT4, weight.shape[::-1], signed)
        scales = graph.stored_array(f"{module}.scales", np.concatenate([block.scales for block in blocks]).T)
        return graph.op("DequantizeLinear", stored, scales, axis=0, block_size=size)

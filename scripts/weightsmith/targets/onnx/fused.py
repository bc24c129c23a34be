"""The dialect of ONNX Runtime GenAI, with its fused operators."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import onnx_ir as ir

from weightsmith.model.grid import Grid
from weightsmith.model.native import Model
from weightsmith.model.quantized import CODED, packed
from weightsmith.model.slices import stacked
from weightsmith.model.tensors import F32, Array, Tensor
from weightsmith.targets.onnx.decoder import EMBEDDING_MODULE, INT64, TOKENS, Decoder, Pair, Precisions
from weightsmith.targets.onnx.graph import MICROSOFT, Graph

SMALLEST_BLOCK = 16
# 8 bits lose nothing by it, and fewer scales are less to read for each token.
BLOCK_FOR_8_BITS = 128
# Lets the CPU round activations to 8 bits, which is several times as fast.
INT8_ACTIVATIONS = 4


class FusedDecoder(Decoder):
    def __init__(self, graph: Graph, model: Model, precisions: Precisions, quantized: Mapping[str, Tensor]) -> None:
        super().__init__(graph, model, precisions, quantized)
        self._quantized: dict[str, list[ir.Value]] = {}

    def grid_of(self, module: str, bits: int) -> Grid | None:
        """Returns a grid whose groups divide the rows, with zero points for 4 bits."""
        width = self.tensors[f"{module}.weight"].shape[1]
        size = math.gcd(width, self.precisions.block_size if bits == 4 else BLOCK_FOR_8_BITS)
        if size < SMALLEST_BLOCK:
            return None
        return Grid(size, self.dtype.name, bits, "zero_point" if bits == 4 else "fixed", 2 ** (bits - 1))

    def prepare(self, ids: ir.Value) -> None:
        """Declares the attention mask, and computes the lengths and the rotary table from it."""
        graph, int32 = self.graph, np.dtype(np.int32)
        mask = graph.input("attention_mask", INT64, [TOKENS[0], "total_sequence_length"])
        total, one = self.length_of(mask, 1), graph.constant(1)
        lasts = graph.op("Sub", graph.op("ReduceSum", mask, graph.constant([1]), keepdims=0), one)
        self._lengths = graph.cast(lasts, INT64, int32), graph.cast(total, INT64, int32)
        # The runtime folds a table of fixed length when it loads the graph. Long rope's depends on the text's.
        varies = self.spec.rope.kind == "longrope"
        positions = graph.op("Range", graph.constant(0), total if varies else graph.constant(self.spec.context), one)
        self._rotation = self.rotation(positions, graph.op("Sub", total, one) if varies else total)

    def embed(self, ids: ir.Value) -> ir.Value:
        """Looks the tokens up, and dequantises only their rows."""
        graph, tensor = self.graph, self.tensors[f"{EMBEDDING_MODULE}.weight"]
        if not (blocks := self._blocks(EMBEDDING_MODULE)):
            return graph.op("Gather", graph.weight(f"{EMBEDDING_MODULE}.weight", tensor, self.dtype), ids)
        codes, *rest = self._quantize(EMBEDDING_MODULE, tensor, **blocks)
        table = graph.op("Reshape", codes, graph.constant([0, -1]))
        return graph.op("GatherBlockQuantized", table, ids, *rest, domain=MICROSOFT, quantize_axis=1, **blocks)

    def project(self, state: ir.Value, modules: Sequence[str]) -> list[ir.Value]:
        """Multiplies by neighbours of one type in one product, whose name joins theirs with a plus."""
        graph, results = self.graph, []
        for (blocks, _), members in groupby(modules, self._kind):
            group = list(members)
            name = "+".join([group[0], *(module.rpartition(".")[2] for module in group[1:])])
            parts = [self.tensors[f"{module}.weight"] for module in group]
            product = self._multiply(state, name, stacked(parts), blocks)
            if f"{group[0]}.bias" in self.tensors:
                biases = stacked([self.tensors[f"{module}.bias"] for module in group])
                product = graph.op("Add", product, graph.weight(f"{name}.bias", biases, self.dtype))
            sizes = [part.shape[0] for part in parts]
            results += (
                graph.ops(len(sizes), "Split", product, graph.constant(sizes), axis=-1) if sizes[1:] else [product]
            )
        return results

    def norm(self, state: ir.Value, module: str) -> ir.Value:
        """Applies RMSNorm as one operator that sums in float32."""
        weight, epsilon = self._norm_weight(module), self.spec.norm_eps
        return self.graph.op("SimplifiedLayerNormalization", state, weight, axis=-1, epsilon=epsilon, stash_type=1)

    def add_and_norm(self, residual: ir.Value, update: ir.Value, module: str) -> Pair:
        """Adds and applies RMSNorm in one operator."""
        operands = (residual, update, self._norm_weight(module))
        normed, *unused, total = self.graph.ops(
            4, "SkipSimplifiedLayerNormalization", *operands, domain=MICROSOFT, epsilon=self.spec.norm_eps
        )
        for statistic in unused:
            statistic.name = ""
        return total, normed

    def attend(self, queries: ir.Value, keys: ir.Value, values: ir.Value, past: Pair) -> tuple[ir.Value, Pair]:
        """Rotates, attends and extends the cache in one GroupQueryAttention."""
        spec = self.spec
        mixed, key, value = self.graph.ops(
            3,
            "GroupQueryAttention",
            *(queries, keys, values, *past, *self._lengths, *self._rotation),
            domain=MICROSOFT,
            num_heads=spec.heads,
            kv_num_heads=spec.kv_heads,
            scale=spec.head_dim**-0.5,
            local_window_size=spec.sliding_window or -1,
            do_rotary=1,
        )
        return mixed, (key, value)

    def _norm_weight(self, module: str) -> ir.Value:
        return self.graph.weight(f"{module}.weight", self.tensors[f"{module}.weight"], self.dtype)

    def _blocks(self, module: str) -> dict[str, int]:
        """The operators' `bits` and `block_size`, or nothing for a matrix that stays float."""
        bits = self.bits[module]
        grid = self.grid_of(module, bits) if bits else None
        return {"bits": grid.bits, "block_size": grid.group} if grid else {}

    def _kind(self, module: str) -> tuple[dict[str, int], bool]:
        """What matrices must share to be stacked."""
        return self._blocks(module), self.tensors[f"{module}.weight"].dtype == CODED

    def _multiply(self, state: ir.Value, name: str, weight: Tensor, blocks: dict[str, int]) -> ir.Value:
        graph = self.graph
        if not blocks:
            return graph.op("MatMul", state, graph.op("Transpose", graph.weight(f"{name}.weight", weight, self.dtype)))
        settings: dict[str, Any] = {"N": weight.shape[0], "K": weight.shape[1], **blocks}
        settings |= {"accuracy_level": INT8_ACTIVATIONS} if self.dtype == F32 else {}
        return graph.op("MatMulNBits", state, *self._quantize(name, weight, **blocks), domain=MICROSOFT, **settings)

    def _quantize(self, name: str, weight: Tensor, bits: int, block_size: int) -> list[ir.Value]:
        """The codes, the scales and for 4 bits the zero points. A tied head finds the embedding's."""
        if name in self._quantized:
            return self._quantized[name]
        graph, scales, zeros = self.graph, [], []

        def codes() -> Iterator[Array]:
            for rounded in graph.rounded(weight, block_size, bits, self.dtype, zero_points=bits == 4):
                scales.append(rounded.scales)
                if bits == 4:
                    zeros.append(packed(rounded.offsets.astype(np.uint8)))
                yield packed(rounded.codes) if bits == 4 else rounded.codes

        shape = (weight.shape[0], weight.shape[1] // block_size, block_size * bits // 8)
        stored = [graph.stored(f"{name}.weight", ir.DataType.UINT8, shape, codes())]
        stored.append(graph.stored_array(f"{name}.scales", np.concatenate(scales)))
        if bits == 4:
            stored.append(graph.stored_array(f"{name}.zero_points", np.concatenate(zeros)))
        self._quantized[name] = stored
        return stored

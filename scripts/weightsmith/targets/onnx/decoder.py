"""The decoder, described once. A dialect spells its parts in the operators that it may use."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from weightsmith.model.frequencies import attention_factor, frequencies
from weightsmith.model.grid import Grid, matches_any
from weightsmith.model.native import Model
from weightsmith.model.rope import ORIGINAL_CONTEXT
from weightsmith.model.slices import unfused
from weightsmith.model.spec import Spec
from weightsmith.model.tensors import F16, F32, DType, Tensor
from weightsmith.quantize.kept import with_kept_codes
from weightsmith.targets.onnx.graph import Graph
from weightsmith.targets.onnx.options import PORTABLE, OnnxOptions, computes_in_float32, with_defaults

INT64 = np.dtype(np.int64)
TOKENS = ("batch_size", "sequence_length")
EMBEDDING_MODULE = "model.embed_tokens"
Pair = tuple[ir.Value, ir.Value]


@dataclass(frozen=True)
class Precisions:
    portable: bool
    activations: DType
    bits: int | None
    block_size: int
    kept_in_8_bits: tuple[str, ...]
    tied: bool

    def bits_of(self, module: str) -> int | None:
        """Returns the bits of a module's matrix, or None where it stays float."""
        return 8 if self.bits and matches_any(module, self.kept_in_8_bits, tied=self.tied) else self.bits


def choose_precisions(kind: str, options: OnnxOptions, spec: Spec) -> Precisions:
    """Returns the types for a kind. Quantised ones have float32 activations only in GenAI on a CPU."""
    options = with_defaults(kind, options, "native")
    assert options.block_size is not None and options.keep_8bit is not None
    portable, precision = kind.startswith(PORTABLE), kind.removeprefix(PORTABLE)
    bits = {"int8": 8, "int4": 4}.get(precision)
    return Precisions(
        portable=portable,
        activations=F32 if computes_in_float32(kind, options) else F16,
        bits=bits,
        block_size=options.block_size,
        kept_in_8_bits=tuple(options.keep_8bit),
        tied=spec.tied,
    )


class Decoder(ABC):
    def __init__(self, graph: Graph, model: Model, precisions: Precisions, quantized: Mapping[str, Tensor]) -> None:
        self.graph, self.spec, self.precisions, self.dtype = graph, model.spec, precisions, precisions.activations
        self.tensors = {**unfused(model.spec, model.tensors), **quantized}
        matrices = [name for name, tensor in self.tensors.items() if len(tensor.shape) == 2]
        self.bits = {module: precisions.bits_of(module) for module in (n.removesuffix(".weight") for n in matrices)}
        """Of each module's matrix, and None where it stays float."""
        for name in matrices:
            if name not in quantized:
                self._keep_codes(name)

    def _keep_codes(self, name: str) -> None:
        """Takes the codes that a matrix already has. One that 4 bits hold would gain nothing from 8."""
        module = name.removesuffix(".weight")
        for bits in dict.fromkeys(filter(None, (self.precisions.bits, self.bits[module]))):
            grid = self.grid_of(module, bits)
            if grid and (kept := with_kept_codes({}, {name: self.tensors[name]}, grid, self.graph.threads)):
                self.tensors[name], self.bits[module] = kept[name], bits
                return

    @abstractmethod
    def grid_of(self, module: str, bits: int) -> Grid | None:
        """Returns the grid of a module's matrix at so many bits, or None where the dialect has none for it."""

    @abstractmethod
    def prepare(self, ids: ir.Value) -> None:
        """Declares the dialect's other inputs, and computes what all layers share."""

    @abstractmethod
    def embed(self, ids: ir.Value) -> ir.Value:
        """Looks the tokens up in the embedding."""

    @abstractmethod
    def project(self, state: ir.Value, modules: Sequence[str]) -> list[ir.Value]:
        """Multiplies one state by each of these modules' matrices, and adds their biases."""

    @abstractmethod
    def norm(self, state: ir.Value, module: str) -> ir.Value:
        """Applies a module's RMSNorm over the last axis."""

    @abstractmethod
    def attend(self, queries: ir.Value, keys: ir.Value, values: ir.Value, past: Pair) -> tuple[ir.Value, Pair]:
        """Rotates, and returns the mixed values with the new cache."""

    def add_and_norm(self, residual: ir.Value, update: ir.Value, module: str) -> Pair:
        """Returns the residual stream with the update added, and that sum's norm."""
        total = self.graph.op("Add", residual, update)
        return total, self.norm(total, module)

    def build(self) -> None:
        """Adds the whole model to the graph, from the token ids to the logits."""
        graph, spec = self.graph, self.spec
        ids = graph.input("input_ids", INT64, TOKENS)
        self.prepare(ids)
        residual = self.embed(ids)
        state = self.norm(residual, "model.layers.0.input_layernorm")
        for number in range(spec.layers):
            graph.scope = layer = f"model.layers.{number}"
            update = self._attention(state, number)
            residual, state = self.add_and_norm(residual, update, f"{layer}.post_attention_layernorm")
            gate, up = self.project(state, [f"{layer}.mlp.gate_proj", f"{layer}.mlp.up_proj"])
            gated = graph.op("Mul", graph.op("Mul", gate, graph.op("Sigmoid", gate)), up)
            (update,) = self.project(gated, [f"{layer}.mlp.down_proj"])
            following = f"model.layers.{number + 1}.input_layernorm" if number + 1 < spec.layers else "model.norm"
            residual, state = self.add_and_norm(residual, update, following)
        graph.scope = "lm_head"
        (logits,) = self.project(state, [EMBEDDING_MODULE if spec.tied else "lm_head"])
        graph.output(graph.cast(logits, self.dtype, F32), "logits", F32, [*TOKENS, spec.vocab_size])

    def _attention(self, state: ir.Value, number: int) -> ir.Value:
        graph, spec, block = self.graph, self.spec, f"model.layers.{number}.self_attn"
        queries, keys, values = self.project(state, [f"{block}.{letter}_proj" for letter in "qkv"])
        if spec.family.head_norms:
            queries, keys = self._norm_heads(queries, f"{block}.q_norm"), self._norm_heads(keys, f"{block}.k_norm")
        past_key, past_value = (
            graph.input(f"past_key_values.{number}.{part}", self.dtype, self._cache_shape("past"))
            for part in ("key", "value")
        )
        mixed, present = self.attend(queries, keys, values, (past_key, past_value))
        for part, value in zip(("key", "value"), present, strict=True):
            graph.output(value, f"present.{number}.{part}", self.dtype, self._cache_shape("total"))
        return self.project(mixed, [f"{block}.o_proj"])[0]

    def _cache_shape(self, length: str) -> list[int | str]:
        return [TOKENS[0], self.spec.kv_heads, f"{length}_sequence_length", self.spec.head_dim]

    def _norm_heads(self, state: ir.Value, module: str) -> ir.Value:
        return self.reshape(self.norm(self.reshape(state, -1, self.spec.head_dim), module), -1)

    def reshape(self, state: ir.Value, *sizes: int) -> ir.Value:
        """Reshapes all dimensions but the batch and the tokens."""
        return self.graph.op("Reshape", state, self.graph.constant([0, 0, *sizes]))

    def length_of(self, value: ir.Value, axis: int) -> ir.Value:
        """Returns the size of one axis, as it is when the graph runs."""
        return self.graph.op("Gather", self.graph.op("Shape", value), self.graph.constant(axis))

    def rotation(self, positions: ir.Value, last: ir.Value) -> Pair:
        """Returns cosines and sines, on one more axis than `positions` has. `last` selects long rope's list."""
        graph, rope = self.graph, self.spec.rope
        table = graph.constant(frequencies(rope), F32, "rope.frequencies")
        if rope.kind == "longrope":
            short = graph.op("LessOrEqual", last, graph.constant(rope.scaling[ORIGINAL_CONTEXT] - 1))
            long = graph.constant(frequencies(rope, long=True), F32, "rope.long_frequencies")
            table = graph.op("Where", short, table, long)
        angles = graph.op("Mul", graph.op("Unsqueeze", graph.cast(positions, INT64, F32), graph.constant([-1])), table)
        factor = graph.constant(attention_factor(rope), F32, "rope.attention_factor")
        cosines, sines = (graph.op("Mul", graph.op(kind, angles), factor) for kind in ("Cos", "Sin"))
        return graph.cast(cosines, F32, self.dtype), graph.cast(sines, F32, self.dtype)

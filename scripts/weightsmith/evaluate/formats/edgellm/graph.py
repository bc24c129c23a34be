"""Runs Edge-LLM's export on a CPU in float32, an operator at a time, without knowing its architecture.

The onnx package computes the standard operators, and plugins.py those that only TensorRT has.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.evaluate.formats.edgellm.plugins import CHECK, Cache, Node, run_plugin
from weightsmith.evaluate.formats.onnx.reader import external_tensor
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.model.safetensors_file import read_safetensors
from weightsmith.model.tensors import F16, F32, Array, Tensor, array_tensor
from weightsmith.records.verdict import CheckFailed

ROPE_INPUT = "rope_rotary_cos_sin"
CACHE_INPUT = "past_key_values_"
TABLE_FILES = ("embedding.safetensors", "ple_embedding.safetensors")


class Export:
    """The folder that Edge-LLM's exporter writes. Weights are read when they are used."""

    def __init__(self, folder: Path) -> None:
        self.config = read_json(folder / "config.json")
        self._model = onnx.load(folder / "model.onnx", load_external_data=False)
        graph = self._model.graph
        self.constants = {proto.name: _constant(folder, proto) for proto in graph.initializer}
        # The runtime looks tokens up itself: in the embedding, and in any table that feeds each layer.
        self.tables = [
            tensor
            for name in TABLE_FILES
            if (folder / name).exists()
            for tensor in read_safetensors(folder / name).values()
        ]
        self._widths = {each.name: each.type.tensor_type.shape.dim[-1].dim_value for each in graph.input}
        self._values: dict[str, Array] = {}
        self.nodes = [
            Node(each.op_type, list(each.input), _attributes(each), self.constants, self._value) for each in graph.node
        ]

    def rotations(self) -> dict[str, Array]:
        """Returns the frequencies that the runtime derives from config.json, for each of the graph's rotary inputs."""
        return {name: self._frequencies(name) for name in self._widths if name.startswith(ROPE_INPUT)}

    def epsilons(self) -> list[float]:
        """Returns what the norms add to their mean squares, in the graph and within the attention plugin."""
        means = {proto.output[0] for proto in self._model.graph.node if proto.op_type == "ReduceMean"}
        added = [node.arrays(1)[0].item() for node in self.nodes if node.kind == "Add" and node.inputs[0] in means]
        return added + [each.attributes["rms_norm_eps"] for each in self.nodes if each.attributes.get("enable_qk_norm")]

    def logits(self, ids: list[int]) -> Logits:
        """Returns the logits after each token of one text."""
        graph, self._values = self._model.graph, self._inputs(ids)
        cache: Cache = {}
        donors = {
            f"{CACHE_INPUT}{layer}": f"{CACHE_INPUT}{donor}"
            for layer, donor in enumerate(self.config.get("kv_sharing_donors", ()))
            if donor >= 0
        }
        last_uses = {name: number for number, node in enumerate(self.nodes) for name in node.inputs}
        for number, (node, proto) in enumerate(zip(self.nodes, graph.node, strict=True)):
            try:
                with np.errstate(all="ignore"):
                    outputs = [run_plugin(node, cache, donors)] if proto.domain else self._standard(node, proto)
            except (ValueError, TypeError, LookupError, RuntimeError) as error:
                raise CheckFailed(CHECK, f"{node.kind} can't compute {proto.output[0]}: {error!r:.300}") from None
            self._values.update(zip(proto.output, map(_widened, outputs), strict=False))
            for name in node.inputs:
                if last_uses[name] == number:
                    self._values.pop(name, None)
        return self._values.pop("logits").reshape(len(ids), -1)

    def _value(self, name: str) -> Array:
        if name in self._values:
            return self._values[name]
        tensor = self.constants[name]
        return _widened(tensor.whole()).reshape(() if tensor.is_scalar else tensor.shape)

    def _standard(self, node: Node, proto: onnx.NodeProto) -> list[Array]:
        if node.kind == "Cast" and node.attributes["to"] == onnx.TensorProto.FLOAT16:
            return [node.arrays(0)[0].astype(F32)]
        if node.kind == "Gelu":
            return [_gelu(node.arrays(0)[0], node.attributes.get("approximate") == b"tanh")]
        evaluator = ReferenceEvaluator(proto, opsets={each.domain: each.version for each in self._model.opset_import})
        run: Callable[[None, dict[str, Array]], list[Array]] = evaluator.run  # type: ignore[assignment]
        if node.kind == "Gemm" and node.attributes.get("transB") and len(node.inputs) == 2:
            # By blocks of rows, since the head is too large to widen at once.
            (tokens,), matrix = node.arrays(0), node.constant(1)
            blocks = (dict(zip(node.inputs, (tokens, _widened(matrix.read(*s))), strict=True)) for s in matrix.spans())
            return [np.concatenate([run(None, block)[0] for block in blocks], axis=1)]
        return run(None, {name: self._value(name) for name in node.inputs if name})

    def _inputs(self, ids: list[int]) -> dict[str, Array]:
        """What the runtime feeds the graph for a text without pictures. The plugins need none of its bookkeeping."""
        positions = np.arange(len(ids))
        embedded, *for_layers = (
            np.concatenate([table.read(id_, id_ + 1) for id_ in ids], dtype=F32) for table in self.tables
        )
        inputs = {"inputs_embeds": embedded, "logits_indices": positions, "positions": positions}
        for rows in for_layers:
            pieces = np.split(rows, self.config["num_ple_inputs"], axis=1)
            inputs |= {f"ple_token_embeds_{layer}": piece for layer, piece in enumerate(pieces)}
        inputs |= {name: np.zeros_like(embedded) for name in self._widths if name.startswith("deepstack")}
        for name, frequencies in self.rotations().items():
            angles = np.outer(positions, frequencies)
            inputs[name] = np.concatenate([np.cos(angles), np.sin(angles)], axis=1).astype(F32)
        return inputs

    def _frequencies(self, input_: str) -> Array:
        layers = input_.removeprefix(ROPE_INPUT).lstrip("_")
        stated, width = self.config[f"{layers}_rope_config"] if layers else self.config, self._widths[input_]
        scaling = stated.get("rope_scaling") or {}
        kind = scaling.get("type") or scaling.get("rope_type", "default")
        frequencies: Array = stated["rope_theta"] ** -(np.arange(0, width, 2) / width)
        if kind == "nope" or self.config.get("use_rope") is False:
            return np.zeros_like(frequencies)
        if kind == "proportional":
            share = scaling.get("partial_rotary_factor", stated["partial_rotary_factor"])
            frequencies[int(share * width) // 2 :] = 0
            return frequencies / float(scaling.get("factor", 1))
        if kind == "llama3":
            return _slowed_as_llama3(frequencies, scaling)
        if kind not in ("default", "mrope"):
            raise CheckFailed("rotary frequencies", f"config.json has {kind} rope scaling, which the gate can't check.")
        return frequencies


def _slowed_as_llama3(frequencies: Array, scaling: Json) -> Array:
    turns = frequencies * scaling["original_max_position_embeddings"] / (2 * math.pi)
    kept = np.interp(turns, [scaling["low_freq_factor"], scaling["high_freq_factor"]], [0, 1])
    slowed: Array = frequencies * (kept + (1 - kept) / scaling["factor"])
    return slowed


def _constant(folder: Path, proto: onnx.TensorProto) -> Tensor:
    if proto.external_data and math.prod(proto.dims):
        return external_tensor(folder, proto)
    values = numpy_helper.to_array(proto, str(folder))
    return replace(array_tensor(np.atleast_1d(values), proto.name), is_scalar=not values.ndim)


def _attributes(proto: onnx.NodeProto) -> Json:
    return {each.name: helper.get_attribute_value(each) for each in proto.attribute}


def _widened(values: Array) -> Array:
    return values.astype(F32) if values.dtype in (F16, np.float64) else values


def _gelu(values: Array, with_tanh: bool) -> Array:
    """The onnx package has it only inside a whole model."""
    if with_tanh:
        curve = np.tanh(math.sqrt(2 / math.pi) * (values + 0.044715 * values**3))
    else:
        curve = np.vectorize(math.erf, [F32])(values / math.sqrt(2))
    activated: Array = values * (1 + curve) / 2
    return activated

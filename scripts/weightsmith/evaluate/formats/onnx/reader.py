"""A graph's settings and tensors, read with the onnx package and none of the writer's code."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.checks.tensors import Stored, nearest, within_steps
from weightsmith.model.grid import Grid
from weightsmith.model.names import Shape
from weightsmith.model.slices import cut
from weightsmith.model.tensors import F32, Array, Tensor, file_tensor

UINT8 = np.dtype(np.uint8)
# What the largest code gains from a scale that was rounded to float16.
SLACK = {4: 0.01, 8: 128 * 2**-11}


def external_tensor(folder: Path, proto: TensorProto) -> Tensor:
    """Returns a constant that is read lazily from the data file. INT4 comes as its packed bytes."""
    place = {entry.key: entry.value for entry in proto.external_data}
    shape, dtype = tuple(proto.dims), helper.tensor_dtype_to_np_dtype(proto.data_type)
    if proto.data_type == TensorProto.INT4:
        shape, dtype = (int(place["length"]),), UINT8
    return file_tensor(folder / place["location"], int(place["offset"]), shape, dtype, proto.name)


class GraphFile:
    def __init__(self, path: Path) -> None:
        self._folder, self._model = path.parent, onnx.load(path, load_external_data=False)
        self._initializers = {tensor.name: tensor for tensor in self._model.graph.initializer}
        shapes = (given.type.tensor_type for given in self._model.graph.input if given.name.endswith(".key"))
        self._caches = [[size.dim_value for size in kind.shape.dim] for kind in shapes]
        self.is_float16 = self._model.graph.input[-1].type.tensor_type.elem_type == TensorProto.FLOAT16

    def settings(self, expected: Json) -> Json:
        """Returns the graph's settings. Of one that many nodes state, the first that is not the expected one."""

        def stated(setting: str, attribute: str, constant: str) -> Any:
            nodes = self._model.graph.node
            values = [helper.get_attribute_value(a) for node in nodes for a in node.attribute if a.name == attribute]
            values = [value for value in (*values, self._constant(constant)) if value not in (None, -1)]
            odd = (value for value in values if np.float32(value) != np.float32(expected[setting] or 0))
            return next(odd, values[0] if values else None)

        short, scale = self._constant("rope.frequencies"), self._constant("rope.attention_factor")
        tables = {"short": short, "long": self._constant("rope.long_frequencies") or short}
        return {
            "vocabulary": self._model.graph.output[0].type.tensor_type.shape.dim[2].dim_value,
            "layers": len(self._caches),
            "kv_heads": self._caches[0][1],
            "head_dim": self._caches[0][3],
            "context": int({entry.key: entry.value for entry in self._model.metadata_props}["context_length"]),
            "epsilon": stated("epsilon", "epsilon", "norm.epsilon"),
            "sliding_window": stated("sliding_window", "local_window_size", "attention.sliding_window"),
            "rotary": {regime: {"frequencies": table, "scale": scale} for regime, table in tables.items()},
        }

    def tensors(self, shapes: dict[str, Shape]) -> dict[str, Stored]:
        """Returns the decoded tensors. `mlp.gate_proj+up_proj.weight` holds both of those, one below the other."""
        tensors = {}
        for label in (label for label in self._initializers if label.endswith((".weight", ".bias"))):
            joined, _, part = label.rpartition(".")
            first, *others = joined.split("+")
            names = [f"{module}.{part}" for module in (first, *(f"{first.rpartition('.')[0]}.{o}" for o in others))]
            stored = self._decoded(label, shapes.get(names[0], (1,))[-1])
            sizes = [shapes[name][0] for name in names] if others else [stored.tensor.shape[0]]
            for name, piece in zip(names, cut(stored.tensor, sizes), strict=True):
                tensors[name] = replace(stored, tensor=piece)
        return tensors

    def _constant(self, name: str) -> Any:
        return numpy_helper.to_array(self._initializers[name]).tolist() if name in self._initializers else None

    def _raw(self, name: str) -> Tensor:
        return external_tensor(self._folder, self._initializers[name])

    def _decoded(self, label: str, width: int) -> Stored:
        module, proto, codes = label.rpartition(".")[0], self._initializers[label], self._raw(label)
        if proto.data_type in (TensorProto.FLOAT, TensorProto.FLOAT16):
            return Stored(label, codes, nearest(codes.dtype))
        scales = self._raw(f"{module}.scales")
        zeros = self._raw(f"{module}.zero_points") if f"{module}.zero_points" in self._initializers else None
        if proto.data_type == TensorProto.INT4:
            bits, group, tensor = 4, width // scales.shape[0], _transposed_int4(codes, scales, tuple(proto.dims))
        elif proto.data_type == TensorProto.INT8:
            bits, group, tensor = 8, width, decoded_blocks(codes, scales, None, 8, width)
        else:
            bits, group = 8 * codes.size // (codes.shape[0] * width), width // codes.shape[1]
            tensor = decoded_blocks(codes, scales, zeros, bits, width)
        rounding = within_steps(f"{bits} bits", group, 2 ** (bits - 1) - 1, SLACK[bits], on_average=bits == 4)
        grid = Grid(group, scales.dtype.name, bits, "zero_point" if zeros else "fixed", 2 ** (bits - 1))
        return Stored(label, tensor, rounding, grid)


def _nibbles(data: Array) -> Array:
    return np.stack([data & 15, data >> 4], axis=-1).reshape(*data.shape[:-1], -1)


def decoded_blocks(codes: Tensor, scales: Tensor, zeros: Tensor | None, bits: int, width: int) -> Tensor:
    """Returns the matrix that the codes of a MatMulNBits stand for. Without `zeros`, the middle code is 0."""
    unpacked = _nibbles if bits == 4 else np.asarray
    middle = 2 ** (bits - 1) if codes.dtype == UINT8 else 0

    def read(start: int, stop: int) -> Array:
        factors = scales.read(start, stop).astype(F32).reshape(stop - start, -1, 1)
        steps = unpacked(codes.read(start, stop)).astype(F32).reshape(*factors.shape[:2], -1)
        steps -= unpacked(zeros.read(start, stop))[:, : factors.shape[1], None] if zeros else middle
        values: Array = (steps * factors).reshape(stop - start, width)
        return values

    return Tensor((codes.shape[0], width), F32, read, codes.origin)


def _transposed_int4(codes: Tensor, scales: Tensor, shape: Shape) -> Tensor:
    inputs, outputs = shape

    def read(start: int, stop: int) -> Array:
        places = np.arange(inputs)[None] * outputs + np.arange(start, stop)[:, None]
        nibbles = (codes.whole()[places // 2] >> (4 * (places % 2))) & 15
        factors = scales.whole()[:, start:stop].T.astype(F32)
        values: Array = ((nibbles ^ 8) - 8).astype(F32) * np.repeat(factors, inputs // factors.shape[1], axis=1)
        return values

    return Tensor((outputs, inputs), F32, read, codes.origin)

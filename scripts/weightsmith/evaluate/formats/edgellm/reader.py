"""The tensors of Edge-LLM's export, in float16 or in its 4-bit kernel's layout."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from weightsmith.evaluate.checks.tensors import CHECK, Stored, nearest, searched_4_bits
from weightsmith.evaluate.formats.onnx.reader import external_tensor
from weightsmith.model.names import EMBEDDING, HEAD
from weightsmith.model.safetensors_file import read_safetensors
from weightsmith.model.slices import cut, made_whole
from weightsmith.model.spec import Spec
from weightsmith.model.tensors import F16, F32, Array, Tensor
from weightsmith.records.verdict import CheckFailed

# Matrices are known by their order in a layer, since the exporter gives float ones no names. It stacks q, k and v.
PROJECTIONS = (
    *("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.o_proj"),
    *("mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"),
)
NAME_PREFIX = "_model."
INT4_PRODUCT = "Int4GroupwiseGemmPluginV2"
TILE_INPUTS = 64
# The kernels apply one scale to this many weights, whatever the node says.
KERNEL_GROUP = 128


def read_export(folder: Path, spec: Spec) -> dict[str, Stored]:
    graph, shapes = onnx.load(folder / "model.onnx", load_external_data=False).graph, spec.shapes()
    constants = {proto.name: external_tensor(folder, proto) for proto in graph.initializer if proto.external_data}
    floats = {name: constants[NAME_PREFIX + name] for name in (*shapes, HEAD) if NAME_PREFIX + name in constants}
    floats[EMBEDDING] = read_safetensors(folder / "embedding.safetensors")["embedding"]
    tensors = {name: Stored(tensor.origin, tensor, nearest(F16)) for name, tensor in floats.items()}
    names = [f"model.layers.{n}.{module}.weight" for n in range(spec.layers) for module in PROJECTIONS]
    matrices = list(_matrices(graph, constants, [shapes[name][0] for name in names[:3]]))
    if len(matrices) != len(names):
        raise CheckFailed(CHECK, f"The export has {len(matrices)} matrices in its layers, and the source {len(names)}.")
    return tensors | dict(zip(names, matrices, strict=True))


def _matrices(graph: onnx.GraphProto, constants: dict[str, Tensor], stacked_rows: list[int]) -> Iterator[Stored]:
    makers = {output: node for node in graph.node for output in node.output}
    float_products = 0
    for node in graph.node:
        if node.op_type == INT4_PRODUCT:
            yield _in_4_bits(node, makers[node.input[0]], constants)
        elif node.op_type == "MatMul":
            stored = constants[node.input[1]]
            matrix = made_whole(stored.shape[::-1], partial(_transposed, stored), stored.origin)
            is_stack = float_products % (len(PROJECTIONS) - 2) == 0
            for part in cut(matrix, stacked_rows) if is_stack else [matrix]:
                yield Stored(matrix.origin, part, nearest(F16))
            float_products += 1


def _in_4_bits(node: onnx.NodeProto, before: onnx.NodeProto, constants: dict[str, Tensor]) -> Stored:
    sizes = {attribute.name: attribute.i for attribute in node.attribute}
    outputs, inputs, group = sizes["gemm_n"], sizes["gemm_k"], sizes["group_size"]
    codes, scales = constants[node.input[1]], constants[node.input[2]]
    if group != KERNEL_GROUP:
        raise CheckFailed(
            CHECK, f"{codes.origin} has groups of {group}, and Edge-LLM's kernels read groups of {KERNEL_GROUP}."
        )
    if before.op_type == "Gather" and not np.array_equal(constants[before.input[1]].whole(), np.arange(inputs)):
        raise CheckFailed(CHECK, f"The export reorders the inputs of {codes.origin}.")

    def decode() -> Array:
        pairs = codes.whole().view(np.uint8)
        # The axes step by 128 outputs, 64 inputs, 16 inputs, 64 outputs, 1 output, 2 inputs, and within a word by
        # 1 input, 32 outputs and 8 inputs.
        tiles = np.stack([pairs & 15, pairs >> 4], axis=-1).reshape(-1, inputs // TILE_INPUTS, 4, 2, 32, 4, 2, 2, 2)
        steps = tiles.transpose(0, 3, 7, 4, 1, 2, 8, 5, 6).reshape(-1, inputs // group, group)[:outputs].astype(F32) - 8
        values: Array = steps * scales.whole().T.astype(F32)[..., None]
        return values.reshape(outputs, inputs)

    return Stored(codes.origin, made_whole((outputs, inputs), decode, codes.origin), searched_4_bits(group))


def _transposed(tensor: Tensor) -> Array:
    return tensor.whole().T.astype(F32)

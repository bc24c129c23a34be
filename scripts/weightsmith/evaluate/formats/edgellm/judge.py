"""The step that decides whether Edge-LLM's export still is its model. Only TensorRT can run its graph."""

from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

import onnx
import transformers

from weightsmith.evaluate.checks.runtime_logits import check_float16_range
from weightsmith.evaluate.checks.settings import check_settings
from weightsmith.evaluate.checks.side_files import check_chat_template, check_stop_ids, check_tokenizer_file
from weightsmith.evaluate.checks.tensors import CHECK, Stored, check_tensors, nearest
from weightsmith.evaluate.formats.onnx.reader import external_tensor
from weightsmith.evaluate.reference.expected import read_expected
from weightsmith.evaluate.reference.streamed import on_tensors
from weightsmith.jsonfiles import Json, read_json
from weightsmith.model.checkpoint import read_checkpoint
from weightsmith.model.safetensors_file import read_safetensors
from weightsmith.model.slices import cut
from weightsmith.model.spec import EMBEDDING, HEAD, Spec
from weightsmith.model.tensors import F16, Array, Tensor
from weightsmith.records.verdict import CheckFailed, Verdict
from weightsmith.step import Job

SETTINGS = (
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
    *("num_key_value_heads", "head_dim", "max_position_embeddings", "rms_norm_eps"),
)
# The exporter gives matrices no names, so they are known by their order in a layer.
PRODUCTS = (
    ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    *(("self_attn.o_proj",), ("mlp.gate_proj",), ("mlp.up_proj",), ("mlp.down_proj",)),
)
NAME_PREFIX = "_model."


def run(job: Job) -> None:
    folder, verdict = job.inputs / "artifact", Verdict("decoded")
    model, expected = read_checkpoint(job.inputs / "checkpoint"), read_expected(job.inputs / "reference")
    stated = read_json(folder / "config.json")
    check_settings(expected.settings, _settings(stated), verdict)
    stored = {
        name: Stored(tensor.origin, tensor, nearest(F16)) for name, tensor in _tensors(folder, model.spec).items()
    }
    canonical = {HEAD: model.tensors[EMBEDDING], **model.tensors}
    if unnamed := [name for name, tensor in canonical.items() if name not in stored and len(tensor.shape) == 1]:
        verdict.warn(
            CHECK, f"{len(unnamed)} vectors have no name in the export, so only the engine's logits check them."
        )
    check_tensors({name: tensor for name, tensor in canonical.items() if name not in unnamed}, stored, verdict)
    check_tokenizer_file(folder, expected, verdict)
    check_chat_template(job.inputs, model, expected, verdict)
    check_stop_ids(model, stated.get("eos_token_id"), "Edge-LLM's config.json", verdict)
    check_float16_range(expected, "engine-tensorrt-fp32", verdict)
    verdict.save(job.output)


def _settings(stated: Json) -> Json:
    rope = {"rope_type": "default", **(stated.get("rope_scaling") or {}), "rope_theta": stated["rope_theta"]}
    values = {key: stated[key] for key in SETTINGS}
    return on_tensors(transformers.AutoConfig.for_model(stated["model"], rope_parameters=rope, **values), {}).settings()


def _tensors(folder: Path, spec: Spec) -> dict[str, Tensor]:
    graph, shapes = onnx.load(folder / "model.onnx", load_external_data=False).graph, spec.shapes()
    protos = {proto.name: proto for proto in graph.initializer}
    named = {name: protos.get(NAME_PREFIX + name) for name in (*shapes, HEAD)}
    tensors = {name: external_tensor(folder, proto) for name, proto in named.items() if proto is not None}
    tensors[EMBEDDING] = read_safetensors(folder / "embedding.safetensors")["embedding"]
    matrices = [external_tensor(folder, protos[node.input[1]]) for node in graph.node if node.op_type == "MatMul"]
    groups = [
        [f"model.layers.{n}.{module}.weight" for module in group] for n in range(spec.layers) for group in PRODUCTS
    ]
    if len(matrices) != len(groups):
        raise CheckFailed(
            CHECK, f"The export has {len(matrices)} products in its layers, and the source {len(groups)}."
        )

    @lru_cache(maxsize=1)
    def transposed(number: int) -> Array:
        return matrices[number].whole().T

    for number, (names, matrix) in enumerate(zip(groups, matrices, strict=True)):
        rows = Tensor(matrix.shape[::-1], matrix.dtype, partial(_rows, transposed, number), matrix.origin)
        tensors |= zip(names, cut(rows, [shapes[name][0] for name in names]), strict=True)
    return tensors


def _rows(matrix: Callable[[int], Array], number: int, start: int, stop: int) -> Array:
    return matrix(number)[start:stop]

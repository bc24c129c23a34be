"""A miniature's tensors fit one block, so here the blocks are small, and cut across heads, groups and fused parts."""

import pytest

from support.families import VARIANTS
from support.miniatures import llama32, qwen
from support.workspace import digests, sha256
from weightsmith.model import tensors

FOLDERS = (
    *("onnx-fp16", "onnx-int8", "onnx-int4", "onnx-portable-fp32", "onnx-portable-int8", "onnx-portable-int4"),
    *("trtllm-fp16", "mlc-q0f16", "mlc-q4f16_1", "trtllm-int4", "vllm-int4", "vllm-fp8", "vllm-nvfp4"),
)
MODELS = {"llama": llama32, "phi3": VARIANTS["phi3"], "qwen2": lambda: qwen(2)}
# 37 rows of 256 weights, and 18 of 512.
SMALL_BLOCK = 9_601


def everything_written(normalize, model, *, ranks):
    checkpoint = normalize(model)
    written = {target: digests(checkpoint.convert(target)) for target in FOLDERS}
    written["split"] = digests(checkpoint.convert("trtllm-bf16", tensor_parallel=ranks))
    for kind in ("f16", "q8_0"):
        file = checkpoint.gguf(kind)
        written[kind] = sha256(file), digests(normalize(file).folder)
    return written | {"hf": digests(checkpoint.folder)}


@pytest.mark.parametrize("name", MODELS)
def test_the_block_size_changes_no_byte(name, normalize, monkeypatch):
    ranks = 1 if name == "phi3" else 2
    in_one_block = everything_written(normalize, MODELS[name](), ranks=ranks)
    monkeypatch.setattr(tensors, "BLOCK_VALUES", SMALL_BLOCK)
    assert len(list(tensors.Tensor((256, 256), tensors.F32, None, "").spans())) == 7
    assert everything_written(normalize, MODELS[name](), ranks=ranks) == in_one_block

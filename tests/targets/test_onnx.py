import json

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, strategies
from hypothesis.extra.numpy import arrays

from support import miniatures, oracles
from support.families import VARIANTS
from support.operators import outside_tensorrt_10_3
from support.steps import mean_kl
from support.workspace import sha256
from weightsmith.base.errors import UserError
from weightsmith.evaluate.reference.expected import Window
from weightsmith.evaluate.runtimes.onnx.session import Session
from weightsmith.model.tensors import BF16, F32
from weightsmith.quantize.plain import round_groups
from weightsmith.targets.onnx.format import BITS


def graph_of(folder):
    return onnx.load(folder / "model.onnx", load_external_data=False).graph


def products(folder):
    nodes = [node for node in graph_of(folder).node if node.op_type == "MatMulNBits"]
    return {node.input[1]: {attribute.name: attribute.i for attribute in node.attribute} for node in nodes}


@pytest.mark.parametrize("precision", BITS)
@pytest.mark.parametrize("family", ["mistral", "phi4", "qwen2", "qwen3"])
def test_a_portable_graph_is_strongly_typed_and_within_tensorrts_operators(normalize, family, precision):
    folder = normalize(VARIANTS[family]()).convert(f"onnx-portable-{precision}")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    assert not outside_tensorrt_10_3(onnx.load(folder / "model.onnx"))


def test_a_portable_graph_takes_batches(normalize):
    session = onnxruntime.InferenceSession(normalize(miniatures.phi3()).convert("onnx-portable-fp32") / "model.onnx")

    def logits(ids, positions):
        cache = {given.name: np.zeros((len(ids), 2, 0, 64), np.float32) for given in session.get_inputs()[2:]}
        return session.run(["logits"], {"input_ids": ids, "position_ids": positions, **cache})[0]

    ids, positions = np.arange(20).reshape(2, 10), np.arange(10) + np.array([[0], [300]])
    alone = [logits(ids[row : row + 1], positions[row : row + 1])[0] for row in range(2)]
    assert np.allclose(logits(ids, positions), alone, atol=1e-4)


@pytest.mark.containers
def test_long_texts_pass_the_sliding_window_and_the_original_context(normalize, tmp_path):
    checkpoints, ids = [normalize(VARIANTS[name]()) for name in ("mistral", "phi3")], list(range(300, 700))
    oracles.ask("load_folders", folders=[c.folder for c in checkpoints], ids=ids, output=tmp_path)
    for number, checkpoint in enumerate(checkpoints):
        for target in ("onnx-fp32", "onnx-portable-fp32"):
            session = Session(checkpoint.convert(target), 2, exact=True)
            prefilled, cache = session.prefill(Window(0, ids[:-1]))
            found = np.concatenate([prefilled, session.step(ids[-1:], cache, len(ids) - 1)[0]])
            assert mean_kl(np.load(tmp_path / f"logits-{number}.npy"), found) < 1e-8


@pytest.mark.parametrize("precision", BITS)
def test_a_tied_embedding_is_stored_once_and_the_tokenizer_is_unaltered(normalize, precision):
    checkpoint = normalize(miniatures.llama32(vocab_size=1100))
    folder = checkpoint.convert(f"onnx-{precision}")
    wide = [tensor.name for tensor in graph_of(folder).initializer if 1100 in tensor.dims]
    assert [name for name in wide if name.endswith(".weight")] == ["model.embed_tokens.weight"]
    assert sha256(folder / "tokenizer.json") == sha256(checkpoint.folder / "tokenizer.json")


def test_the_block_size_and_the_8_bit_tensors_can_be_chosen(normalize):
    checkpoint = normalize(miniatures.llama32())
    found = products(checkpoint.convert("onnx-int4", block_size=64, keep_8bit=["layers.1.mlp.*"]))
    assert {name for name, settings in found.items() if settings["bits"] == 8} == {
        "model.layers.1.mlp.gate_proj+up_proj.weight",
        "model.layers.1.mlp.down_proj.weight",
    }
    assert {settings["block_size"] for settings in found.values() if settings["bits"] == 4} == {64}
    with pytest.raises(UserError, match=r"`vproj` matches no matrix. Did you mean `v_proj`"):
        checkpoint.convert("onnx-int4", keep_8bit=["vproj"])


def test_cuda_gets_float16_activations(normalize):
    checkpoint = normalize(miniatures.llama32())
    folder = checkpoint.convert("onnx-int4", provider="cuda")
    config = json.loads((folder / "genai_config.json").read_text())
    assert config["model"]["decoder"]["session_options"]["provider_options"] == [{"cuda": {}}]
    on_cuda, on_cpu = (Session(path, 2, exact=True) for path in (folder, checkpoint.convert("onnx-int4")))
    assert on_cuda.activations == "float16"
    assert mean_kl(*(session.prefill(Window(0, list(range(40))))[0] for session in (on_cpu, on_cuda))) < 5e-3
    with pytest.raises(UserError, match="no float32 on CUDA"):
        checkpoint.convert("onnx-fp32", provider="cuda")


@given(arrays(np.float32, (2, 64), elements=strategies.floats(-8, 8, width=32)), strategies.booleans())
def test_4_bits_stay_within_the_gates_bound_on_any_weights(block, zero_points):
    rounded = round_groups(block, 32, 4, F32, zero_points=zero_points)
    steps = rounded.codes.reshape(2, 2, 32).astype(np.float32) - rounded.offsets[..., None]
    errors = steps * rounded.scales[..., None] - block.reshape(2, 2, 32)
    assert rounded.codes.max() < 16
    assert (rounded.scales > 0).all()
    assert (np.sqrt((errors**2).mean(axis=2)) <= np.abs(block).reshape(2, 2, 32).max(axis=2) / 14 + 1e-30).all()


@pytest.mark.parametrize("size", [3, 6, 32, 128])
@pytest.mark.parametrize("bits", [4, 8])
def test_each_code_stays_in_its_place_whatever_the_weights_type(size, bits):
    block = np.random.default_rng(size).standard_normal((5, 384)).astype(BF16)
    narrow, wide = (round_groups(each, size, bits, F32, zero_points=True) for each in (block, block.astype(F32)))
    assert all(np.array_equal(getattr(narrow, part), getattr(wide, part)) for part in ("codes", "scales", "offsets"))
    steps = np.rint(block.astype(F32).reshape(5, -1, size) / wide.scales[..., None])
    assert np.array_equal(wide.codes, (steps + wide.offsets[..., None]).clip(0, 2**bits - 1).reshape(5, -1))


@pytest.mark.parametrize("target", ["onnx-fp16", "onnx-portable-int4", "trtllm-fp16", "mlc-q4f16_1"])
def test_a_weight_that_float16_cannot_hold_is_refused(normalize, target):
    model = miniatures.llama32()
    model.weights["model.layers.1.mlp.up_proj.weight"][3, 3] = 70000
    with pytest.raises(UserError, match=r"up_proj.weight holds 70144, which float16 can't hold. Ask for"):
        normalize(model).convert(target)

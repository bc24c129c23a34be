"""Every family in ONNX, TensorRT-LLM and MLC: it passes the gate, or is refused with the reason."""

from functools import cache

import numpy as np
import pytest

from support import gate, miniatures
from support.families import VARIANTS
from support.steps import Normalized
from support.workspace import SHORT_EVAL, edit
from weightsmith.base.errors import UserError
from weightsmith.host.config.targets import TARGETS

pytestmark = pytest.mark.containers


def loud():
    model = miniatures.llama32()
    for name in ("gate_proj", "up_proj"):
        model.weights[f"model.layers.0.mlp.{name}.weight"] *= np.array(512, miniatures.BF16)
    return model


MODELS = VARIANTS | {
    "llama": lambda: miniatures.llama32(vocab_size=1026),
    "llama-biased": lambda: miniatures.llama2(attention_bias=True, mlp_bias=True, intermediate_size=200),
    "llama-odd": lambda: miniatures.llama2(intermediate_size=200),
    "mistral-plain": lambda: miniatures.llama2("mistral", sliding_window=128),
    "qwen2-plain": lambda: miniatures.qwen(2),
}
FOLDERS = [target for target in TARGETS if target.startswith(("onnx", "trtllm", "mlc", "vllm"))]
A_FEW = [
    "onnx-fp32",
    "onnx-int4",
    "onnx-portable-fp32",
    "onnx-portable-int4",
    "trtllm-bf16",
    "mlc-q4f32_1",
    "vllm-int4",
]
CASES = [(name, target, 1) for name in MODELS for target in (FOLDERS if name in ("llama", "phi3") else A_FEW)]
CASES += [
    (name, target, ranks)
    for name in ("llama", "qwen2-plain")
    for target, ranks in (("trtllm-bf16", 2), ("trtllm-int4", 4))
]
ALWAYS = {
    *(("llama", target, 1) for target in ("onnx-fp32", "onnx-portable-int4", "vllm-fp8", "vllm-nvfp4")),
    *(("phi3", target, 1) for target in ("onnx-int4", "trtllm-bf16", "mlc-q4f32_1", "vllm-int4")),
    ("qwen2-plain", "trtllm-int4", 4),
}
REFUSED = {
    ("mistral", "mlc"): "linear rope scaling",
    ("phi4", "trtllm"): "a partial rotation",
    ("qwen2", "trtllm"): "yarn rope scaling",
    ("qwen2", "mlc"): "yarn rope scaling",
    ("qwen3", "trtllm"): "has no qwen3",
    ("llama-biased", "trtllm"): "biases",
    ("llama-biased", "mlc"): "biases",
}
OVERFLOWING = ["onnx-fp16", "onnx-portable-int8", "trtllm-fp16", "mlc-q4f16_1"]


@pytest.fixture(scope="module")
def outcome_of(tmp_path_factory):
    """Returns a function that gives a case's verdict, or why it was refused or has failed."""

    @cache
    def prepared(name):
        root = tmp_path_factory.mktemp(name)
        checkpoint = Normalized(MODELS.get(name, loud)().save(root / "source"), root)
        return checkpoint, *gate.references([checkpoint])

    def outcome(name, target, ranks=1):
        checkpoint, reference = prepared(name)
        try:
            artifact = checkpoint.convert(target, **({"tensor_parallel": ranks} if ranks > 1 else {}))
        except UserError as refusal:
            return str(refusal)
        return gate.judge_all([(target, artifact, checkpoint, reference)])[0]

    return outcome


def marked(name, target, ranks):
    """Each kind of writer and each refusal is tried always, and the other pairings before a release."""
    is_refused = (name, target.partition("-")[0]) in REFUSED
    is_usual = is_refused or (name, target, ranks) in ALWAYS
    return pytest.param(name, target, ranks, marks=() if is_usual else pytest.mark.release)


@pytest.mark.parametrize(("name", "target", "ranks"), [marked(*case) for case in CASES])
def test_it_passes_or_is_refused(outcome_of, name, target, ranks):
    outcome = outcome_of(name, target, ranks)
    if reason := REFUSED.get((name, target.partition("-")[0])):
        assert reason in outcome
        return
    assert isinstance(outcome, dict), outcome
    assert outcome["level"] == ("ran" if target.startswith("onnx") else "decoded")
    divergence = outcome["quality"]["mean_kl"]
    if target.endswith(("fp32", "bf16")):
        assert divergence < 1e-8
    elif "int" in target or "q4" in target:
        assert divergence > 1e-4


def test_activations_past_float16_fail_every_target_that_runs_in_it(outcome_of):
    """transformers#36822, onnxruntime-genai#2444."""
    for target in OVERFLOWING:
        assert "`float16 range` failed" in outcome_of("loud", target)
    assert isinstance(outcome_of("loud", "trtllm-bf16"), dict)


@pytest.mark.release
def test_phi3_with_long_rope_becomes_mlc_and_the_result_says_what_to_know(warm, tmp_path):
    options = SHORT_EVAL | {"mlc": {"context": 192, "prefill_chunk": 64}, "trtllm": {"group_size": 0}}
    run = warm.build(miniatures.phi3().save(tmp_path / "phi3"), "mlc-q0f16", "trtllm-int4", options=options).ok()
    config = warm.record("mlc-q0f16", "mlc-chat-config.json")
    assert config["eos_token_id"] == config["conv_template"]["stop_token_ids"] == [1000, 1001, 1007]
    assert (config["conv_template"]["name"], config["model_config"]["rope_scaling"]["type"]) == ("phi-3", "longrope")
    for place in (config, config["model_config"]):
        assert (place["context_window_size"], place["prefill_chunk_size"]) == (192, 64)
    (note,) = warm.record("trtllm-int4")["notes"]
    assert "holds float16 weights" in note
    assert note in run.output


def test_a_wrongly_wired_graph_is_caught_by_the_runtime(workspace, llama):
    workspace = workspace.with_own_code().with_common_store()
    edit(workspace.code("targets/onnx/decoder.py"), "gate, up = self.project", "up, gate = self.project")
    workspace.build(llama, "onnx-fp32", options=SHORT_EVAL).refused("`logits` failed")


def test_an_impossible_pairing_is_refused_before_any_work(workspace, tmp_path):
    source = miniatures.qwen(3).save(tmp_path / "qwen3")
    assert workspace.build(source, "trtllm-fp16").refused("has no qwen3").ran == []
    shown = workspace.weightsmith("inspect", source).ok().output
    assert "mlc-*: native." in shown
    assert "trtllm-*: impossible." in shown
    assert shown.split("onnx-portable-*: ")[1].splitlines()[1].split()[0] == "fp32"

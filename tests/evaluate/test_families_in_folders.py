"""Every family in ONNX, TensorRT-LLM and MLC: it passes the gate, or is refused with the reason."""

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
def outcomes(tmp_path_factory):
    roots = {name: tmp_path_factory.mktemp(name) for name in (*MODELS, "loud")}
    checkpoints = {
        name: Normalized(MODELS.get(name, loud)().save(root / "source"), root) for name, root in roots.items()
    }
    references = dict(zip(checkpoints, gate.references(checkpoints.values()), strict=True))
    cases, refusals = {}, {}
    for case in (*CASES, *(("loud", target, 1) for target in (*OVERFLOWING, "trtllm-bf16"))):
        name, target, ranks = case
        try:
            artifact = checkpoints[name].convert(target, **({"tensor_parallel": ranks} if ranks > 1 else {}))
        except UserError as refusal:
            refusals[case] = str(refusal)
        else:
            cases[case] = (target, artifact, checkpoints[name], references[name])
    return refusals | dict(zip(cases, gate.judge_all(cases.values()), strict=True))


@pytest.mark.parametrize(("name", "target", "ranks"), CASES)
def test_it_passes_or_is_refused(outcomes, name, target, ranks):
    outcome = outcomes[name, target, ranks]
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


def test_activations_past_float16_fail_every_target_that_runs_in_it(outcomes):
    """transformers#36822, onnxruntime-genai#2444."""
    for target in OVERFLOWING:
        assert "`float16 range` failed" in outcomes["loud", target, 1]
    assert isinstance(outcomes["loud", "trtllm-bf16", 1], dict)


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

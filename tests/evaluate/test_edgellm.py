"""The gate on what Edge-LLM's real exporter writes."""

import json
import shutil

import numpy as np
import onnx
import pytest

from support import calibration, gate, miniatures, oracles, tokenizers
from support.edgellm import MINIATURES
from support.recent import save_published
from support.steps import Normalized
from support.workspace import SHORT_EVAL
from weightsmith.engines.builders import ENGINE_TARGETS
from weightsmith.host.locations import WORKFLOW
from weightsmith.host.plan.handoff import read_handoffs
from weightsmith.targets.edgellm.support import MODEL_TYPES

pytestmark = pytest.mark.containers

FAMILIES = {
    "llama": miniatures.llama32,
    "mistral": lambda: miniatures.llama2("mistral", sliding_window=None),
    # Its keys and values have 64 outputs, which the 4-bit kernel's tiles pad.
    "qwen2": lambda: miniatures.qwen(2, intermediate_size=384, num_key_value_heads=1),
    "qwen3": lambda: miniatures.qwen(3),
}
# They hear, speak, drive or draft tokens, are one part of such a model, or are no text generator that is read here.
NOT_CONVERTED = ("omni", "asr", "tts", "alpamayo", "assistant", "diffusion", "cosmos3", "internvl", "phi4", "_vl_v2")
# The sections of a model's config.
PARTS = ("_vision", "_audio", "muse_glimmer_text")


class Exported:
    """Takes cases of a miniature's name and a kind, and the faults to plant in some of them."""

    def __init__(self, root, cases, faults, calibrated=()):
        names = dict.fromkeys(name for name, _ in cases)
        sources = save_published(root, {name: MINIATURES[name]() for name in names if name in MINIATURES})
        sources |= {name: FAMILIES[name]().save(root / name / "source") for name in names if name in FAMILIES}
        checkpoints = {name: Normalized(source, root / name, text_only=True) for name, source in sources.items()}
        references = dict(zip(checkpoints, gate.references(checkpoints.values()), strict=True))
        calibration.calibrate([checkpoints[name] for name in calibrated], tokens=1024)
        codes = {(name, "int4"): calibration.codes_for(checkpoints[name], "edgellm-int4") for name in calibrated}
        jobs = {}
        for case in cases:
            inputs = {"checkpoint": checkpoints[case[0]].folder} | ({"quantized": codes[case]} if case in codes else {})
            params = {"kind": case[1], "text_only": True}
            jobs[case] = gate.lay_out(root.joinpath(*case), "engines.edgellm_export", params, **inputs)
        gate.run_in("edgellm", list(jobs.values()))
        judged = {}
        for case, job in jobs.items():
            for fault, (plant, *_) in {"": (lambda folder: None,), **faults.get(case, {})}.items():
                plant(copy := shutil.copytree(gate.output(job), job / f"copy {fault}"))
                own = [codes[case]] if case in codes else []
                judged[*case, fault] = (f"edgellm-{case[1]}", copy, checkpoints[case[0]], references[case[0]], *own)
        self.verdicts = dict(zip(judged, gate.judge_all(judged.values()), strict=True))

    def checks(self, name, kind):
        verdict = self.verdicts[name, kind, ""]
        assert isinstance(verdict, dict), verdict
        assert {check["status"] for check in verdict["checks"]} == {"passed"}, verdict["checks"]
        return {check["name"]: check["detail"] for check in verdict["checks"]}


def in_config(**changes):
    def plant(folder):
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | changes))

    return plant


def in_graph(change):
    def plant(folder):
        model = onnx.load(folder / "model.onnx", load_external_data=False)
        change(lambda kind: [node for node in model.graph.node if node.op_type == kind])
        (folder / "model.onnx").write_bytes(model.SerializeToString())

    return plant


def with_attribute(kind, name, value):
    def change(nodes):
        (attribute,) = (each for each in nodes(kind)[0].attribute if each.name == name)
        attribute.CopyFrom(onnx.helper.make_attribute(name, value))

    return in_graph(change)


def swapped(kind, first, second):
    """Each of the two is a node's number and one of its inputs'."""

    def change(nodes):
        one, other = (nodes(kind)[number].input for number, _ in (first, second))
        one[first[1]], other[second[1]] = other[second[1]], one[first[1]]

    return in_graph(change)


def in_data(ending, change):
    def plant(folder):
        graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
        (proto,) = (each for each in graph.initializer if each.name.endswith(ending))
        offset = next(int(entry.value) for entry in proto.external_data if entry.key == "offset")
        dtype = np.uint8 if "qweight" in ending else np.float16
        values = np.memmap(folder / "model.onnx.data", dtype, "r+", offset, tuple(proto.dims))
        values[:] = change(np.array(values)).reshape(values.shape)
        values.flush()

    return plant


def one_value_off(values):
    values.flat[-1] += 0.25
    return values


def last_embedding_lost(folder):
    data = (folder / "embedding.safetensors").read_bytes()
    (folder / "embedding.safetensors").write_bytes(data[:-64] + bytes(64))


INT4, OUT = "Int4GroupwiseGemmPluginV2", "1.self_attn.o_proj"
HYBRID = ("qwen3_5_moe", "int4")
HYBRID_FAULTS = {
    "halves of bytes": (in_data(f"{OUT}.qweight", lambda data: (data << 4) | (data >> 4)), "`codes`", OUT),
    "codes off by one": (in_data(f"{OUT}.qweight", lambda d: ((d + 1) & 15) | ((d + 16) & 240)), "`codes`", OUT),
    "scales": (in_data(f"{OUT}.scales", np.transpose), "`codes`", OUT),
    "groups": (with_attribute(INT4, "group_size", 64), "has groups of 64, and Edge-LLM's kernels read groups of 128"),
    "experts' order": (in_data("1.mlp.fc_down_qweights", lambda data: data[::-1]), "`codes`", "experts.0.down_proj"),
    "experts a token": (with_attribute("Int4MoePlugin", "top_k", 1), "`logits"),
    "router": (in_data("1.mlp.gate_linear.weight", one_value_off), "1 of the 4 rows", "layers.1.mlp.gate.weight"),
    "decay and write": (swapped("gated_delta_net", (0, 3), (0, 4)), "`logits"),
    "convolution": (in_data("conv1d.weight", lambda data: data[..., ::-1]), "`tensors`", "conv1d.weight"),
    "vector": (in_data("dt_bias", one_value_off), "`tensors`", "linear_attn.dt_bias"),
    "embedding": (last_embedding_lost, "is none of the source's embeddings"),
    "attention scale": (with_attribute("AttentionPlugin", "attention_scale", 0.125), "`logits"),
    "window": (with_attribute("AttentionPlugin", "sliding_window_size", 4096), "windows are [4096]"),
    "unknown switch": (with_attribute("AttentionPlugin", "enable_fp8_kv_cache", 1), "enable_fp8_kv_cache set"),
    "epsilon": (in_config(rms_norm_eps=1e-5), "`hyperparameters`"),
    "two at once": (in_config(rope_theta=1e6, eos_token_id=769), "`rotary frequencies`", "`stop ids`"),
}


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    return Exported(tmp_path_factory.mktemp("edgellm"), [HYBRID], {HYBRID: HYBRID_FAULTS}, calibrated=HYBRID[:1])


@pytest.mark.extended
def test_experts_and_linear_attention_pass_with_our_codes(hybrid):
    checks = hybrid.checks(*HYBRID)
    # Three of linear attention, four of attention, and in both layers three for each of four experts. Of the shared
    # expert's, the one with rows of 64 keeps 16 bits.
    assert "35 matrices hold exactly" in checks["codes"]
    assert checks.keys() >= {"logits", "unnamed tensors", "rotary frequencies", "hyperparameters"}
    assert hybrid.verdicts[*HYBRID, ""]["quality"]["mean_kl"] > 1e-3


@pytest.mark.extended
@pytest.mark.parametrize("fault", HYBRID_FAULTS)
def test_a_planted_fault_is_named(hybrid, fault):
    verdict = hybrid.verdicts[*HYBRID, fault]
    assert isinstance(verdict, str) and all(phrase in verdict for phrase in HYBRID_FAULTS[fault][1:]), verdict


IN_4_BITS = ("qwen2", "gemma4", "nemotron_h")
CASES = [(name, "fp16") for name in (*FAMILIES, *MINIATURES) if name != HYBRID[0]]
CASES += [(name, "int4") for name in IN_4_BITS]
FAULTS = {
    ("llama", "fp16"): {
        "factor": (in_config(rope_scaling=miniatures.LLAMA32_ROPE | {"factor": 8.0}), "`rotary frequencies`"),
        "tied head": (in_data("lm_head.weight", one_value_off), "model.embed_tokens.weight are not in the export"),
        "gate and up": (swapped("MatMul", (2, 1), (3, 1)), "`logits`"),
    },
    ("qwen2", "fp16"): {"bias": (in_data("0.self_attn.qkv_proj_fused.bias", one_value_off), "v_proj.bias")},
    ("qwen3", "fp16"): {"norms of q and k": (swapped("AttentionPlugin", (0, 6), (0, 7)), "`logits`")},
    ("qwen3_moe", "fp16"): {"experts": (in_data("fc2_weights", lambda data: data[::-1]), "experts.0.down_proj")},
    ("gemma4", "fp16"): {"shared cache": (in_config(kv_sharing_donors=[-1, -1, 0, -1]), "`graph`")},
    ("nemotron_h", "fp16"): {"B and C": (swapped("update_ssm_state", (0, 2), (0, 3)), "`logits`")},
}


@pytest.fixture(scope="module")
def every(tmp_path_factory):
    return Exported(tmp_path_factory.mktemp("every"), CASES, FAULTS, calibrated=["qwen2", "gemma4", "nemotron_h"])


@pytest.mark.release
@pytest.mark.parametrize(("name", "kind"), CASES)
def test_each_architecture_passes_and_its_planted_faults_are_named(every, name, kind):
    assert "logits" in every.checks(name, kind)
    for fault, (_, phrase) in FAULTS.get((name, kind), {}).items():
        assert phrase in str(verdict := every.verdicts[name, kind, fault]) and isinstance(verdict, str), verdict


@pytest.mark.release
def test_the_listed_architectures_are_those_of_the_exporter():
    known = {name.lower() for name in oracles.ask("edgellm_tables", image="edgellm")}
    assert {name for name in known if not any(word in name for word in (*NOT_CONVERTED, *PARTS))} == {*MODEL_TYPES}


@pytest.mark.release
def test_a_calibrated_export_of_a_hybrid_is_handed_off(workspace, tmp_path):
    (source,) = save_published(tmp_path, {"qwen3_5": MINIATURES["qwen3_5"]()}).values()
    (text := tmp_path / "text.txt").write_text("\n".join(tokenizers.corpus()))
    options = {"engine": {"device": "thor-128gb-jp7.1"}, "quantize": {"method": "gptq", "text": text, "tokens": 1280}}
    options |= SHORT_EVAL | {"normalize": {"text_only": True}}
    workspace.build(source, "engine-int4", options=options, flags=["--profile", WORKFLOW / "jetson"]).ok()
    handoff = read_handoffs(workspace.folder / "handoff")["m"]
    assert (handoff.builder(ENGINE_TARGETS["engine-int4"]).name, handoff.spec().model_type) == ("edgellm", "qwen3_5")
    verdict = json.loads((workspace.folder / "handoff/m/edgellm-int4/verdict/verdict.json").read_text())
    assert {"codes", "logits"} <= {check["name"] for check in verdict["checks"]}

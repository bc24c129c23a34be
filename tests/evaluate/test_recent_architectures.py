"""The architectures that people convert now, with their vision parts, through llama.cpp's converter and the gate."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support import gate, oracles
from support.recent import MAKERS, save_recent
from support.route import Route
from weightsmith.model.gguf.file import read_gguf

pytestmark = [pytest.mark.containers, pytest.mark.extended]

SMOLVLM = "hf://HuggingFaceTB/SmolVLM-256M-Instruct@d039ab0d4b9311b617e8ffec1d06c8464364aeb3"
TARGET, PROJECTOR = "gguf-q8_0", "mmproj-f16.gguf"
SEEING = ("qwen3_5", "qwen3_5_moe", "qwen3_vl", "gemma3", "gemma4", "gemma4_moe", "ministral3")
WITHOUT_ROPE = ("nemotron_h", "nemotron_h_moe")
WARNINGS = {
    **dict.fromkeys(("qwen3_5", "qwen3_5_moe", "qwen3_vl"), ("token ids",)),
    **dict.fromkeys(("gemma3", "gemma4", "gemma4_moe", "ministral3"), ("image prompt",)),
    "gpt_oss": ("YaRN",),
}


def other_context(file):
    """It moves only frequencies too slow to show in the logits of a short text."""
    file.keys["mistral3.rope.scaling.original_context_length"] *= 2


def other_mean(file):
    file.keys["clip.vision.image_mean"] = [0.48, 0.46, 0.41]


def mirrored_patches(file):
    file.tensors["v.patch_embd.weight"] = np.ascontiguousarray(file.tensors["v.patch_embd.weight"].swapaxes(2, 3))


def swapped_deepstack(file):
    first, second = (f"v.deepstack.{layer}.fc2.weight" for layer in (0, 1))
    file.tensors[first], file.tensors[second] = file.tensors[second], file.tensors[first]


def other_routing(file):
    file.keys["qwen35moe.expert_used_count"] = 3


FAULTS = {
    other_context: ("ministral3", "model.gguf", "`rotary frequencies` failed"),
    other_routing: ("qwen3_5_moe", "model.gguf", "`logits"),
    other_mean: ("gemma3", PROJECTOR, "`image embeddings` failed"),
    mirrored_patches: ("gemma3", PROJECTOR, "`image embeddings` failed"),
    swapped_deepstack: ("qwen3_vl", PROJECTOR, "`image embeddings` failed"),
}


# One with experts and hybrid layers, and one for each kind of planted fault.
IN_CI = ("qwen3_5_moe", "gemma3", "ministral3")


def cases(names, model_of=lambda name: name):
    return [pytest.param(name, marks=() if model_of(name) in IN_CI else pytest.mark.release) for name in names]


def plant_faults(route):
    for plant, (name, file_name, _) in FAULTS.items():
        if name in route.checkpoints:
            route.plant(name, TARGET, plant.__name__, plant, file_name)


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    root = tmp_path_factory.mktemp("recent")
    return Route(root, save_recent(root, *IN_CI), [(name, TARGET) for name in IN_CI], plant_faults)


@pytest.fixture(scope="module")
def route(tmp_path_factory):
    """All the other models."""
    root = tmp_path_factory.mktemp("recent")
    sources = save_recent(root, *(name for name in MAKERS if name not in IN_CI))
    sources["tuned"] = tuned = shutil.copytree(sources["qwen3_5"], root / "tuned/source")
    weights = load_file(tuned / "model.safetensors")
    save_file({name: values for name, values in weights.items() if "mtp" not in name}, tuned / "model.safetensors")
    sources["drafting"] = sources["qwen3_5"]
    builds = [*((name, TARGET) for name in sources), ("lfm2", "onnx-int8")]
    options = {name: {"mtp": True} for name in ("tuned", "drafting")}
    return Route(root, sources, builds, plant_faults, text_only=["tuned"], options=options)


@pytest.fixture
def route_of(request):
    return lambda name: request.getfixturevalue("few" if name in IN_CI else "route")


def notes(route, name):
    return json.loads((route.artifacts[name, TARGET].with_name("tmp") / "notes.json").read_text())


@pytest.mark.parametrize("name", cases(MAKERS))
def test_an_architecture_passes_the_gate_and_loses_no_tensor(route_of, name):
    route = route_of(name)
    passed, warned = route.checks(name, TARGET, "passed"), route.checks(name, TARGET, "warning")
    assert "logits" in route.checks(name, "hf", "passed")
    assert {"logits", "tensors", "chat prompt", "stop ids"} <= passed.keys()
    assert ("rotary frequencies" in passed | warned) == (name not in WITHOUT_ROPE)
    assert ("image embeddings" in passed) == (name in SEEING)
    assert tuple(warned) == WARNINGS.get(name, ())
    assert notes(route, name)["warnings"] == []


@pytest.mark.parametrize("plant", cases(FAULTS, lambda plant: FAULTS[plant][0]))
def test_a_planted_fault_fails_it(route_of, plant):
    name, _, phrase = FAULTS[plant]
    assert phrase in route_of(name).verdicts[name, f"{TARGET}+{plant.__name__}"]


@pytest.mark.release
def test_inspect_offers_what_passes_and_not_what_the_onnx_builder_gets_wrong(route, route_of):
    offered = {}
    for name in MAKERS:
        folder = route_of(name).root / name
        job = gate.lay_out(folder / "inspect", "evaluate.inspection", source=folder / "source")
        targets = json.loads((gate.output(gate.run_here(job)) / "inspection.json").read_text())["targets"]
        offered[name] = {group for group, answer in targets.items() if not answer.startswith("impossible")}
    assert all(groups >= {"hf", "gguf-*"} for groups in offered.values())
    assert [name for name, groups in offered.items() if "vllm-*" not in groups] == ["gpt_oss"]
    assert [name for name, groups in offered.items() if "onnx-*" in groups] == ["qwen3_vl", "lfm2"]
    assert "logits" in route.checks("lfm2", "onnx-int8", "passed")


@pytest.mark.release
def test_gemma_4_is_tried_in_both_spellings_of_its_config(route):
    older, newer = (route.checkpoints[name].json()["text_config"] for name in ("gemma4", "gemma4_moe"))
    assert ("global_head_dim" in older, "per_layer_config" in older) == (True, False)
    assert ("global_head_dim" in newer, "per_layer_config" in newer) == (False, True)


@pytest.mark.parametrize("name", cases(["qwen3_5", "qwen3_5_moe"]))
def test_qwen3_5_has_the_layout_that_older_llama_cpp_loads(route_of, name):
    """Build 9222 needs these matrices apart, and 8646 takes a fifth block for one with linear attention."""
    route = route_of(name)
    file = read_gguf(route.artifacts[name, TARGET] / "model.gguf")
    assert {
        f"blk.0.{part}.weight" for part in ("attn_qkv", "attn_gate", "ssm_alpha", "ssm_beta")
    } <= file.tensors.keys()
    assert not [tensor for tensor in file.tensors if tensor.startswith("blk.4.")]
    assert "To keep them, set options.gguf.mtp" in notes(route, name)["artifact"][-1]


@pytest.mark.parametrize("name", WITHOUT_ROPE)
@pytest.mark.release
def test_nemotron_h_has_the_epsilon_that_older_llama_cpp_reads(route, name):
    keys = read_gguf(route.artifacts[name, TARGET] / "model.gguf").metadata
    assert keys[f"{name}.attention.layer_norm_rms_epsilon"] == pytest.approx(1e-5)


@pytest.mark.release
def test_multi_token_prediction_is_kept_when_asked_for_where_the_source_has_it(route):
    kept, tuned = (read_gguf(route.artifacts[name, TARGET] / "model.gguf") for name in ("drafting", "tuned"))
    assert "multi-token prediction" in route.checks("drafting", TARGET, "warning")
    source = route.checkpoints["qwen3_5"].weights["mtp.fc.weight"].astype(np.float32)
    assert np.abs(kept.tensors["blk.4.nextn.eh_proj.weight"].decoded().whole() - source).max() < 0.005
    assert (kept.metadata["qwen35.block_count"], tuned.metadata["qwen35.block_count"]) == (5, 4)
    assert "logits" in route.checks("tuned", TARGET, "passed")


@pytest.mark.release
def test_text_only_names_the_tensors_that_it_leaves_out(route):
    assert not (route.artifacts["tuned", TARGET] / PROJECTOR).exists()
    assert "tensors: model.visual." in notes(route, "tuned")["warnings"][0]


def quantized(route, name):
    """Returns the lossless file and llama-quantize's q4_0 of it, which must pass the gate."""
    known = {"checkpoint": route.checkpoints[name].folder, "map": route.artifacts[name, "gguf-map"]}
    folder = route.root / name
    job = gate.lay_out(folder / "lossless", "targets.gguf.upstream", {"kind": "lossless"}, **known)
    lossless = gate.output(*gate.run_in("upstream", [job]))
    job = gate.lay_out(folder / "q4_0", "targets.gguf.quantize", {"kind": "q4_0"}, artifact=lossless)
    artifact = gate.output(*gate.run_in("llamacpp", [job]))
    known |= {"reference": route.references[name], "exact_observed": route.observed[name, "gguf-map"]}
    job = gate.lay_out(folder / "q4_0.judge", "evaluate.gguf.judge", artifact=artifact, **known)
    verdict = gate.verdict(*gate.run_judges([job]))
    assert isinstance(verdict, dict), verdict
    return read_gguf(lossless / "model.gguf"), read_gguf(artifact / "model.gguf")


@pytest.mark.release
def test_gpt_oss_keeps_its_mxfp4_experts_in_every_type(route):
    published, (_, quantised) = (
        read_gguf(route.artifacts["gpt_oss", TARGET] / "model.gguf"),
        quantized(route, "gpt_oss"),
    )
    for name in (f"blk.1.ffn_{part}_exps.weight" for part in ("gate", "up", "down")):
        assert (published.tensors[name].type.name, quantised.tensors[name].type.name) == ("MXFP4", "MXFP4")
        assert np.array_equal(published.tensors[name].decoded().whole(), quantised.tensors[name].decoded().whole())
    assert quantised.tensors["blk.1.attn_q.weight"].type.name == "Q4_0"


def test_llama_quantize_starts_from_16_bits_and_passes_none_of_them_on(few):
    lossless, quantised = quantized(few, "qwen3_5_moe")
    assert {lossless.tensors[f"blk.0.{part}.weight"].type.name for part in ("ssm_out", "ffn_up_exps")} == {"BF16"}
    assert "BF16" not in {tensor.type.name for tensor in quantised.tensors.values()}
    assert len(quantised.tensors["blk.0.ffn_gate_inp_shexp.weight"].shape) == 1, "the gate has allowed for that"


@pytest.mark.release
def test_the_real_smolvlm_passes_and_names_a_colour(workspace, tmp_path):
    workspace.build(SMOLVLM, TARGET, options={"eval": {"tokens": 64}}).ok()
    passed = {check["name"] for check in workspace.record(TARGET)["checks"] if check["status"] == "passed"}
    assert {"logits", "chat prompt", "image embeddings"} <= passed
    # Wide, so that it makes five tiles and not seventeen.
    (tmp_path / "red.ppm").write_bytes(b"P6 256 64 255\n" + bytes((220, 20, 20)) * 256 * 64)
    model = workspace.gguf("q8_0")
    files = ("--model", model, "--mmproj", model.with_name("mmproj-m-f16.gguf"), "--image", tmp_path / "red.ppm")
    answer = oracles.llama_cpp("llama-mtmd-cli", *files, "-p", "What colour is this?", "-n", 16, "--temp", 0, "-t", 1)
    assert "red" in answer.lower()

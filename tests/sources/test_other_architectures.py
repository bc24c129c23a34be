"""What is read, repaired and refused of MiniCPM-V and of foreign decoders, and which route the plan gives them."""

import json
import math

import numpy as np
import pytest

from support import miniatures
from support.minicpmv import minicpmv
from support.steps import assert_same_weights
from weightsmith.base.errors import UserError
from weightsmith.host.plan.plan import Plan
from weightsmith.host.plan.site import Site
from weightsmith.model.native import read_checkpoint
from weightsmith.targets import refusals

LAST_LAYER = "vpm.encoder.layers.2."


def granite(**changes):
    return miniatures.llama32(**{"model_type": "granite", "architectures": ["GraniteForCausalLM"]} | changes)


@pytest.fixture
def planned(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def plan(model, *targets, **options):
        settings = {"source": str(model.save(tmp_path / "source")), "targets": list(targets), "options": options}
        return Plan({"models": {"m": settings}}, Site()).models["m"]

    return plan


def test_minicpmv_becomes_a_plain_language_model_with_its_vision_part_beside_it(normalize):
    model = minicpmv()
    del model.config["version"], model.config["vision_config"]["num_hidden_layers"]
    result = normalize(model)
    assert_same_weights(result.weights, {n[4:]: w for n, w in model.weights.items() if n.startswith("llm.")})
    assert result.json()["model_type"] == "llama"
    assert result.encode("a!!!") == [64, 0, 0, 0]
    vision = result.json("vision/config.json")
    assert (vision["version"], vision["layers"], vision["slice_size"]) == ("2.5", 3, 448)
    assert "96 queries make it MiniCPM-V 2.5" in result.notes


@pytest.mark.parametrize("saved", [True, False])
def test_a_last_layer_that_the_model_drops_is_left_out(normalize, saved):
    model = minicpmv()
    model.config["drop_vision_last_layer"] = True
    model.weights = {name: values for name, values in model.weights.items() if saved or LAST_LAYER not in name}
    assert read_checkpoint(normalize(model).folder).vision.spec.layers == 2


@pytest.mark.parametrize(
    ("changes", "lost", "phrase"),
    [
        ({"version": 4.5}, None, "this is MiniCPM-V 4.5, and only 2.5 and 2.6"),
        ({"query_num": 64}, None, "resampler.query has the shape [96, 256]"),
        ({}, LAST_LAYER, f"{LAST_LAYER}self_attn.q_proj.weight"),
        ({}, "resampler.", "resampler.query is missing"),
    ],
)
def test_a_minicpmv_that_does_not_add_up_is_refused(refused, changes, lost, phrase):
    model = minicpmv()
    model.config |= changes
    model.weights = {name: values for name, values in model.weights.items() if not lost or lost not in name}
    refused(model, phrase)


def test_other_formats_take_the_language_model_only_when_asked(planned, normalize):
    others = ("onnx-int4", "trtllm-fp16", "mlc-q0f16", "engine-rtx-fp16")
    refused = planned(minicpmv(), "hf", "gguf-q8_0", *others).refusals
    assert tuple(refused) == others
    assert all("options.normalize.text_only" in message for message in refused.values())
    assert planned(minicpmv(), *others, normalize={"text_only": True}).refusals == {}
    checkpoint = normalize(minicpmv())
    with pytest.raises(UserError, match="text_only"):
        checkpoint.convert("onnx-fp16")
    assert (checkpoint.convert("onnx-fp16", text_only=True) / "model.onnx").exists()


def test_a_foreign_decoder_is_repaired_as_far_as_is_safe(normalize):
    own = {"auto_map": {"AutoModel": "own.Model"}, "architectures": ["OwnGranite"], "limits": [0, math.inf]}
    model = granite(**own, rope_scaling={"type": "linear", "factor": 2.0})
    plain = model.weights | {"model.layers.0.mlp.beta": np.array(0.5, np.float32), "model.routes": np.arange(4)}
    model.weights = {f"_orig_mod.{name}": values for name, values in plain.items()}
    model.weights["_orig_mod.model.layers.0.attention.masked_bias"] = np.array(-np.inf, np.float32)
    result = normalize(model)
    assert_same_weights(result.weights, plain)
    config = json.loads((result.folder / "config.json").read_text(), parse_constant=pytest.fail)
    assert (config["architectures"], config["rope_scaling"]["rope_type"]) == (["GraniteForCausalLM"], "linear")
    assert "auto_map" not in config
    assert result.json("generation_config.json")["eos_token_id"] == [769, 776, 777]


def test_a_foreign_decoder_with_nan_is_refused(refused):
    model = granite()
    model.weights["model.norm.weight"][3] = np.nan
    refused(model, "model.norm.weight holds NaN")


def test_each_target_is_native_upstream_or_impossible(planned):
    model = planned(granite(), "hf", "gguf-q4_0", "onnx-int4", "onnx-portable-fp16", "mlc-q0f16", "engine-rtx-fp16")
    assert list(model.refusals) == ["onnx-portable-fp16", "mlc-q0f16", "engine-rtx-fp16"]
    assert [model.route(model.targets[name]) for name in ("gguf-q4_0", "onnx-int4")] == ["upstream"] * 2
    unknown = planned(granite(model_type="novel", architectures=["NovelForCausalLM"]), "hf", "gguf-f16")
    assert list(unknown.refusals) == ["gguf-f16"]
    assert "NovelForCausalLM is unknown" in unknown.refusals["gguf-f16"]
    assert "natively supported" in planned(granite(), "gguf-f16", gguf={"converter": "native"}).refusals["gguf-f16"]


def test_an_option_sends_a_family_upstream(planned):
    model = planned(miniatures.llama32(), "gguf-f16", "onnx-fp16", gguf={"converter": "upstream"})
    assert list(map(model.route, model.targets.values())) == ["upstream", "native"]
    assert model.recorded_options("onnx-fp16")["onnx"]["converter"] == "native"


def test_the_onnx_builder_is_refused_a_model_that_memory_cannot_hold(planned, monkeypatch):
    monkeypatch.setattr(refusals, "read_meminfo", lambda root: {"MemTotal": 1_000_000, "SwapTotal": 1_000_000})
    found = planned(granite(), "gguf-q8_0", "onnx-int4").refusals
    assert list(found) == ["onnx-int4"]
    assert "needs at least 4.5 MB of memory for it. This machine has 2.0 MB" in found["onnx-int4"]


def test_a_vision_model_needs_its_processor_unless_only_its_text_is_wanted(planned):
    seeing = {"model_type": "gemma3", "architectures": ["Gemma3ForConditionalGeneration"], "vision_config": {"a": 1}}
    model = granite(**seeing)
    assert "has no preprocessor_config.json" in planned(model, "gguf-f16").refusals["gguf-f16"]
    model.files["preprocessor_config.json"] = {"image_mean": [0.5] * 3}
    assert list(planned(model, "gguf-f16", "vllm-fp8", "onnx-fp16").refusals) == ["onnx-fp16"]
    assert not planned(model, "gguf-f16", normalize={"text_only": True}).survey.has_processor


def test_what_the_onnx_builder_gets_wrong_is_refused_unless_the_gate_is_off(planned):
    model = granite(model_type="smollm3", architectures=["SmolLM3ForCausalLM"])
    assert "claims SmolLM3ForCausalLM, but it can't read" in planned(model, "onnx-int4").refusals["onnx-int4"]
    assert not planned(model, "onnx-int4", eval={"enabled": False}).refusals

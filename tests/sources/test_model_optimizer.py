"""llama.cpp PR 19769: checkpoints as NVIDIA's Model Optimizer exports them, under true and false configs."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

from support import gate, miniatures, oracles
from support.steps import assert_same_weights, mean_kl, normalized_in_odd_blocks
from weightsmith.model.safetensors_file import read_safetensors

pytestmark = pytest.mark.containers

IDS = list(range(0, 1000, 23))
# Each with its base, its recipe and the type that the notes name.
CASES = {
    "nvfp4": ("llama", "NVFP4_DEFAULT_CFG", "NVFP4"),
    "mxfp4": ("llama", "MXFP4_DEFAULT_CFG", "MXFP4"),
    "fp8": ("llama", "FP8_DEFAULT_CFG", "FP8"),
    "fp8-rows": ("llama", "FP8_PER_CHANNEL_PER_TOKEN_CFG", "FP8"),
    "fp8-blocks": ("llama", "FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG", "FP8"),
    "mxfp8": ("llama", "MXFP8_DEFAULT_CFG", "FP8"),
    "int4-awq": ("llama", "INT4_AWQ_CFG", "INT4"),
    "int8-smoothed": ("llama", "INT8_SMOOTHQUANT_CFG", "INT8"),
    "foreign-nvfp4": ("granite", "NVFP4_DEFAULT_CFG", "NVFP4"),
    "foreign-fp8": ("granite", "FP8_DEFAULT_CFG", "FP8"),
}
UP = "model.layers.0.mlp.up_proj"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model-optimizer")
    random = np.random.default_rng(0)
    granite = {"model_type": "granite", "architectures": ["GraniteForCausalLM"]}
    for name, changes in {"llama": {}, "granite": granite}.items():
        model = miniatures.llama32(num_hidden_layers=1, **changes)
        # Many bfloat16 values lie midway between two codes, where its simulation and its export round differently.
        for key, values in model.weights.items():
            model.weights[key] = (values.astype("f4") * random.uniform(0.99, 1.01, values.shape)).astype("f4")
        model.save(folder / name)
    cases = [(folder / base, recipe, folder / name) for name, (base, recipe, _) in CASES.items()]
    oracles.ask("model_optimizer_sources", oracles.MODEL_OPTIMIZER, oracles.MODEL_OPTIMIZER_NEEDS, cases=cases, ids=IDS)
    return folder


@pytest.fixture(scope="module")
def checkpoints(root):
    return normalized_in_odd_blocks(root, CASES)


@pytest.fixture(scope="module")
def outcomes(root, checkpoints):
    """The logits of each checkpoint in transformers, and the gate's verdict on it."""
    oracles.ask("load_folders", folders=[each.folder for each in checkpoints.values()], ids=IDS, output=root)
    inputs = {name: {"source": root / name, "checkpoint": each.folder} for name, each in checkpoints.items()}
    # The planted fault: another quantisation's weights.
    inputs["swapped"] = inputs["mxfp4"] | {"source": root / "nvfp4"}
    jobs = [gate.lay_out(root / f"{name}.judge", "evaluate.source.judge", **each) for name, each in inputs.items()]
    verdicts = dict(zip(inputs, map(gate.verdict, gate.run_in("reference", jobs)), strict=True))
    return {name: np.load(root / f"logits-{number}.npy") for number, name in enumerate(CASES)}, verdicts


@pytest.mark.parametrize("name", CASES)
def test_it_gives_the_logits_of_its_own_library_and_passes_the_gate(root, checkpoints, outcomes, name):
    logits, verdicts = outcomes
    # Its simulation and its export still give a few weights neighbouring codes.
    assert mean_kl(np.load(root / f"{name}.npy"), logits[name]) < 1e-6
    assert f"lossy: The weights were once rounded to {CASES[name][2]}." in checkpoints[name].notes
    assert isinstance(verdicts[name], dict), verdicts[name]
    assert {check["status"] for check in verdicts[name]["checks"]} == {"passed"}


def test_the_gate_decodes_the_source_for_itself(outcomes):
    assert "logits" in outcomes[1]["swapped"]


def variant(source, folder, stated, change=lambda weights: weights):
    shutil.copytree(source, folder)
    config = json.loads((folder / "config.json").read_text()) | {"quantization_config": stated}
    (folder / "config.json").write_text(json.dumps(config))
    weights = {name: tensor.whole() for name, tensor in read_safetensors(source / "model.safetensors").items()}
    save_file(change(weights), folder / "model.safetensors")
    return folder


@pytest.mark.parametrize(
    "stated",
    [
        None,
        {"quant_method": "modelopt", "quant_algo": "FP8"},
        {"quant_method": "compressed-tensors", "format": "float-quantized"},
        {"quant_method": "awq"},
        {"quant_method": "bitsandbytes", "load_in_4bit": True},
        {"quant_method": "something new"},
    ],
)
def test_the_tensors_tell_the_method_whatever_the_config_says(root, checkpoints, normalize, tmp_path, stated):
    found = normalize(variant(root / "nvfp4", tmp_path / "variant", stated))
    assert_same_weights(found.weights, checkpoints["nvfp4"].weights)


def test_each_matrix_may_have_its_own_type_and_the_cache_its_scales(root, checkpoints, normalize, tmp_path):
    fp8 = {name: t.whole() for name, t in read_safetensors(root / "fp8/model.safetensors").items() if UP in name}
    cache = {f"model.layers.0.self_attn.{part}": np.ones(1, "f4") for part in ("k_proj.k_scale", "k_proj.k_bias")}

    def mixed(weights):
        return {name: values for name, values in weights.items() if UP not in name} | fp8 | cache

    found = normalize(variant(root / "nvfp4", tmp_path / "variant", None, mixed))
    name = f"{UP}.weight"
    assert_same_weights(found.weights, checkpoints["nvfp4"].weights | {name: checkpoints["fp8"].weights[name]})
    assert "rounded to NVFP4, FP8." in found.notes


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({f"{UP}.weight_scale_2": None}, "weight_scale_2 is missing"),
        ({f"{UP}.weight_scale": None}, "has no `weight_scale`"),
        ({f"{UP}.weight_scale": np.ones((3, 16), "f4")}, "does not fit"),
        ({f"{UP}.svdquant_lora_a": np.ones((4, 256), "f4")}, "quantised with SVDQuant"),
        ({"model.layers.0.mlp.experts.down_proj_weight_scale": np.ones(1, "f4")}, "quantised as one stack"),
    ],
)
def test_what_is_not_read_is_named(root, refused, tmp_path, changes, phrase):
    def changed(weights):
        return {name: values for name, values in (weights | changes).items() if values is not None}

    refused(variant(root / "nvfp4", tmp_path / "variant", {"quant_method": "modelopt"}, changed), phrase)

"""Quantised checkpoints, as their own libraries save and run them."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support import gate, miniatures, oracles
from support.steps import assert_same_weights, mean_kl, normalized_in_odd_blocks

IDS = list(range(0, 1000, 23))
PACKED = {"format": "pack-quantized", "strategy": "group", "group_size": 64}
FP4 = {"num_bits": 4, "type": "float"}
# Each with the most KL, which is that of the type in which its library rounds the weights.
CASES = {
    "gptq-4": (1e-5, "layers", "gptq", 4),
    "gptq-3": (1e-5, "layers", "gptq", 3),
    "gptq-8": (1e-5, "layers", "gptq", 8),
    "awq": (1e-5, "layers", "awq", 4),
    "w4a16": (1e-9, "compressed", PACKED | {"num_bits": 4}),
    "w4a16-asymmetric": (1e-9, "compressed", PACKED | {"num_bits": 4, "symmetric": False}),
    "w8a16": (1e-9, "compressed", {"format": "pack-quantized", "strategy": "channel", "num_bits": 8}),
    "int8": (1e-9, "compressed", {"format": "int-quantized", "strategy": "channel", "num_bits": 8}),
    "nvfp4": (
        1e-3,
        "compressed",
        FP4
        | {
            "format": "nvfp4-pack-quantized",
            "strategy": "tensor_group",
            "group_size": 16,
            "scale_dtype": "torch.float8_e4m3fn",
        },
    ),
    "mxfp4": (
        1e-9,
        "compressed",
        FP4 | {"format": "mxfp4-pack-quantized", "strategy": "group", "group_size": 32, "scale_dtype": "torch.uint8"},
    ),
    "mlx-4": (1e-9, "mlx", 4),
    "mlx-3": (1e-9, "mlx", 3),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("quantized"), miniatures.llama32(num_hidden_layers=1)
    cases = {str(folder / name): settings for name, (_, *settings) in CASES.items()}
    base = model.save(folder / "float")
    oracles.ask("quantized_sources", oracles.QUANTIZERS, oracles.AUTO_GPTQ, base=base, cases=cases, ids=IDS)
    return folder


@pytest.fixture(scope="module")
def checkpoints(root):
    return normalized_in_odd_blocks(root, CASES)


@pytest.fixture(scope="module")
def outcomes(root, checkpoints):
    """The logits of each checkpoint in transformers, and the gate's verdict on it."""
    oracles.ask("load_folders", folders=[each.folder for each in checkpoints.values()], ids=IDS, output=root)
    jobs = [
        gate.lay_out(root / f"{name}.judge", "evaluate.source.judge", source=root / name, checkpoint=each.folder)
        for name, each in checkpoints.items()
    ]
    verdicts = map(gate.verdict, gate.run_in("reference", jobs))
    return {
        name: (np.load(root / f"logits-{n}.npy"), each)
        for n, (name, each) in enumerate(zip(CASES, verdicts, strict=True))
    }


@pytest.mark.containers
@pytest.mark.parametrize("name", CASES)
def test_it_gives_the_logits_of_its_own_library_and_is_marked_as_lossy(root, checkpoints, outcomes, name):
    logits, verdict = outcomes[name]
    assert mean_kl(np.load(root / f"{name}.npy"), logits) < CASES[name][0]
    assert "lossy: The weights were once rounded to" in checkpoints[name].notes
    assert isinstance(verdict, dict), verdict
    assert {check["status"] for check in verdict["checks"]} == {"passed"}


@pytest.mark.containers
@pytest.mark.parametrize(
    ("name", "stated"),
    [
        ("awq", None),
        ("awq", {"quant_method": "gptq"}),
        ("gptq-4", {"quant_method": "awq"}),
        ("w4a16-asymmetric", None),
        ("w8a16", {"quant_method": "bitsandbytes"}),
        ("int8", None),
    ],
)
def test_the_tensors_tell_the_method_whatever_the_config_says(root, checkpoints, normalize, tmp_path, name, stated):
    folder = shutil.copytree(root / name, tmp_path / name)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": stated}))
    found = normalize(folder)
    assert_same_weights(found.weights, checkpoints[name].weights)
    assert "By its tensors this is" in found.notes


@pytest.mark.containers
def test_gptq_in_its_other_layouts_and_with_parts_that_do_not_fit(root, checkpoints, normalize, refused, tmp_path):
    def variant(name, stated, change=lambda name, values: values):
        folder = shutil.copytree(root / "gptq-4", tmp_path / name)
        weights = {key: change(key, values) for key, values in load_file(folder / "model.safetensors").items()}
        save_file({key: values for key, values in weights.items() if values is not None}, folder / "model.safetensors")
        config = json.loads((folder / "config.json").read_text())
        config["quantization_config"] = stated and config["quantization_config"] | stated
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    second = variant("second", {"checkpoint_format": "gptq_v2"}, lambda n, v: v + 0x11111111 if "qzeros" in n else v)
    for folder in (second, variant("unstated", None)):
        assert_same_weights(normalize(folder).weights, checkpoints["gptq-4"].weights)
    refused(variant("wild", {"bits": 4}, lambda n, v: v + 9 if "g_idx" in n else v), "g_idx", "does not fit")
    refused(variant("short", {"bits": 4}, lambda n, v: None if "qzeros" in n else v), "qzeros is missing")


@pytest.mark.parametrize(
    ("stated", "phrase"),
    [
        (
            {"quantization_config": {"quant_method": "gptq", "checkpoint_format": "marlin"}},
            "GPTQ in the layout `marlin`",
        ),
        ({"quantization_config": {"quant_method": "awq", "version": "GEMV"}}, "AWQ in the layout `gemv`"),
        ({"quantization_config": {"quant_method": "compressed-tensors", "format": "marlin-24"}}, "`marlin-24`"),
        ({"quantization_config": {"quant_method": "hqq"}}, "hqq, which is not supported"),
        ({"quantization": {"bits": 4, "mode": "mxfp4"}}, "mlx_lm.convert --dequantize"),
    ],
)
def test_what_is_not_read_is_named_unless_the_weights_are_floats(normalize, refused, stated, phrase):
    """Tools that merge or dequantise a model often leave its `quantization_config` behind."""
    model = miniatures.llama32(**stated)
    checkpoint = normalize(model)
    assert_same_weights(checkpoint.weights, model.weights)
    assert "but they are plain floats" in checkpoint.notes and "lossy" not in checkpoint.notes
    model.weights["model.layers.0.mlp.up_proj.weight"] = np.ones((512, 32), np.int32)
    refused(model, phrase)


def test_floats_that_are_rounded_as_the_model_runs_are_refused(refused):
    refused(miniatures.llama32(quantization_config={"quant_method": "bitnet"}), "quantised with bitnet")

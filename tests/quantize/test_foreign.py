"""vLLM's folders and calibration for the architectures outside the families."""

import json
import shutil
from dataclasses import asdict

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support import gate, oracles
from support.recent import MAKERS, save_recent
from support.steps import Normalized, mean_kl
from support.workspace import SHORT_EVAL
from weightsmith.model.gguf.header import read_header
from weightsmith.targets.vllm.format import VLLM
from weightsmith.targets.vllm.support import FOREIGN_TYPES

pytestmark = [pytest.mark.containers, pytest.mark.extended]

NAMES = [name for name in MAKERS if name != "gpt_oss"]
CASES = [*((name, "vllm-int4") for name in NAMES), ("qwen3_5_moe", "vllm-fp8"), ("lfm2", "vllm-nvfp4")]
CALIBRATED = ("qwen3_5_moe", "gemma4_moe", "nemotron_h_moe", "lfm2")
CALIBRATING = SHORT_EVAL | {"quantize": {"method": "gptq", "tokens": 2048}}


class Built:
    def __init__(self, root):
        self.sources = save_recent(root, *NAMES)
        self.checkpoints = {name: Normalized(source, root / name) for name, source in self.sources.items()}
        self.references = dict(zip(NAMES, gate.references(self.checkpoints.values()), strict=True))
        self.folders = {(name, target): self.checkpoints[name].convert(target) for name, target in CASES}
        self.folders["qwen3_5_moe", "vllm-int4+swapped"] = self._swapped(self.folders["qwen3_5_moe", "vllm-int4"])
        cases = [
            (case[1], folder, self.checkpoints[case[0]], self.references[case[0]])
            for case, folder in self.folders.items()
        ]
        self.verdicts = dict(zip(self.folders, gate.judge_all(cases), strict=True))

    @staticmethod
    def _swapped(folder):
        copy = shutil.copytree(folder, folder.with_name("swapped"))
        weights = load_file(copy / "model.safetensors")
        for part in ("weight_packed", "weight_scale"):
            first, second = (f"model.language_model.layers.1.mlp.experts.{n}.up_proj.{part}" for n in (0, 1))
            weights[first], weights[second] = weights[second], weights[first]
        save_file(weights, copy / "model.safetensors")
        return copy


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return Built(tmp_path_factory.mktemp("vllm"))


def test_every_architecture_that_is_offered_has_a_miniature():
    configs = [MAKERS[name]().config for name in NAMES]
    assert {each["model_type"] for config in configs for each in (config, config.get("text_config", config))} >= set(
        FOREIGN_TYPES
    )


def test_transformers_loads_each_folder_and_finds_the_gates_figure(built):
    """But for Gemma 4's experts, which vLLM takes one by one, and transformers only stacked."""
    assert all(isinstance(built.verdicts[case], dict) for case in CASES), built.verdicts
    for name in sorted({*NAMES} - {"gemma4_moe"}):
        (window,) = json.loads((built.references[name] / "expected.json").read_text())["windows"]
        cases = [case for case in CASES if case[0] == name]
        assert oracles.ask("foreign_logits", folders=[built.folders[case] for case in cases], ids=window["ids"]) == []
        for case in cases:
            found = mean_kl(np.load(built.references[name] / "logits-0.npy"), np.load(f"{built.folders[case]}.npy"))
            assert found == pytest.approx(built.verdicts[case]["quality"]["mean_kl"], rel=0.1), case


def test_experts_are_quantised_and_routers_and_towers_are_not(built):
    names = load_file(built.folders["gemma4_moe", "vllm-int4"] / "model.safetensors").keys()
    layer = "model.language_model.layers.0"
    assert {f"{layer}.experts.3.up_proj.weight_packed", f"{layer}.router.proj.weight"} <= names
    assert not [name for name in names if "vision" in name and "packed" in name]
    assert (built.folders["gemma4_moe", "vllm-int4"] / "processor_config.json").exists()


def test_two_swapped_experts_fail_the_gate(built):
    assert "experts.0.up_proj differs" in built.verdicts["qwen3_5_moe", "vllm-int4+swapped"]


def test_calibration_lowers_the_loss_of_each_kind_of_layer(built):
    def stage(image, step, params=None, **inputs):
        jobs = [
            gate.lay_out(
                built.checkpoints[name].folder.with_name(step),
                step,
                params,
                checkpoint=built.checkpoints[name].folder,
                **{role: folders[number] for role, folders in inputs.items()},
            )
            for number, name in enumerate(CALIBRATED)
        ]
        return list(map(gate.output, gate.run_in(image, jobs) if image else map(gate.run_here, jobs)))

    texts = stage("reference", "quantize.text", {"tokens": 4096})
    moments = stage("reference", "quantize.measure", calibration=texts)
    codes = stage(None, "quantize.round", asdict(VLLM.scheme("int4", None)), moments=moments)
    cases = []
    for name, rounded in zip(CALIBRATED, codes, strict=True):
        checkpoint = built.checkpoints[name]
        folder = checkpoint.convert("vllm-int4", quantized=rounded)
        cases.append(("vllm-int4", folder, checkpoint, built.references[name], rounded))
    for name, verdict in zip(CALIBRATED, gate.judge_all(cases), strict=True):
        assert isinstance(verdict, dict), verdict
        assert "codes" in [check["name"] for check in verdict["checks"]]
        assert verdict["quality"]["mean_kl"] < built.verdicts[name, "vllm-int4"]["quality"]["mean_kl"], name


def test_a_calibrated_gguf_gets_an_importance_matrix_from_the_models_own_text(built, warm):
    warm.build(built.sources["lfm2"], "gguf-q4_0", options=CALIBRATING).ok()
    assert warm.record("gguf-q4_0")["calibrated"]
    assert read_header(warm.gguf("q4_0"))[0]["quantize.imatrix.entries_count"] > 0

"""vLLM's folders and calibration for the architectures outside the families."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support import gate, oracles
from support.calibration import calibrate, codes_for
from support.foreign import save_foreign
from support.recent import MAKERS, save_recent
from support.steps import Normalized, mean_kl
from weightsmith.base.step import NOTES_FILE
from weightsmith.model.families import BY_MODEL_TYPE
from weightsmith.targets.vllm.support import MODEL_TYPES

pytestmark = [pytest.mark.containers, pytest.mark.extended]

NAMES = [name for name in MAKERS if name != "gpt_oss"]
OLDER = ("gemma2", "granite", "mixtral", "olmo2", "qwen3_moe")
ALSO_CALIBRATED = ("gemma4_moe", "nemotron_h_moe", "lfm2")
FURTHER_TARGETS = {"qwen3_5_moe": ["vllm-fp8"], "lfm2": ["vllm-nvfp4"]}
HYBRID = "qwen3_5_moe"


class Built:
    def __init__(self, root, names):
        self.names = names
        self.cases = [(name, target) for name in names for target in ("vllm-int4", *FURTHER_TARGETS.get(name, ()))]
        sources = save_recent(root, *(name for name in names if name not in OLDER))
        sources |= save_foreign(root, *(name for name in names if name in OLDER))
        self.checkpoints = {name: Normalized(sources[name], root / name) for name in names}
        self.references = dict(zip(names, gate.references(self.checkpoints.values()), strict=True))
        self.folders = {(name, target): self.checkpoints[name].convert(target) for name, target in self.cases}
        if HYBRID in names:
            self.folders[HYBRID, "vllm-int4+swapped"] = self._swapped(self.folders[HYBRID, "vllm-int4"])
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
def hybrid(tmp_path_factory):
    return Built(tmp_path_factory.mktemp("vllm"), [HYBRID])


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    return Built(tmp_path_factory.mktemp("vllm"), [name for name in (*NAMES, *OLDER) if name != HYBRID])


@pytest.fixture(params=["hybrid", pytest.param("others", marks=pytest.mark.release)])
def built(request):
    return request.getfixturevalue(request.param)


def test_every_architecture_that_is_offered_has_a_miniature():
    configs = [MAKERS[name]().config for name in NAMES]
    tried = {each["model_type"] for config in configs for each in (config, config.get("text_config", config))}
    assert {*tried, *OLDER, *BY_MODEL_TYPE} >= set(MODEL_TYPES)


def test_transformers_loads_each_folder_and_finds_the_gates_figure(built):
    """But for Gemma 4's experts, which vLLM takes one by one, and transformers only stacked."""
    assert all(isinstance(built.verdicts[case], dict) for case in built.cases), built.verdicts
    for name in sorted({*built.names} - {"gemma4_moe"}):
        (window,) = json.loads((built.references[name] / "expected.json").read_text())["windows"]
        cases = [case for case in built.cases if case[0] == name]
        assert oracles.ask("foreign_logits", folders=[built.folders[case] for case in cases], ids=window["ids"]) == []
        for case in cases:
            found = mean_kl(np.load(built.references[name] / "logits-0.npy"), np.load(f"{built.folders[case]}.npy"))
            assert found == pytest.approx(built.verdicts[case]["quality"]["mean_kl"], rel=0.1), case


def test_experts_are_quantised_and_routers_and_towers_are_not(normalize, tmp_path):
    folder = normalize(save_recent(tmp_path, "gemma4_moe")["gemma4_moe"]).convert("vllm-int4")
    names = load_file(folder / "model.safetensors").keys()
    layer = "model.language_model.layers.0"
    assert {f"{layer}.experts.3.up_proj.weight_packed", f"{layer}.router.proj.weight"} <= names
    assert not [name for name in names if "vision" in name and "packed" in name]
    assert (folder / "processor_config.json").exists()


def test_two_swapped_experts_fail_the_gate(hybrid):
    assert "experts.0.up_proj differs" in hybrid.verdicts[HYBRID, "vllm-int4+swapped"]


@pytest.mark.parametrize("name", [HYBRID, *(pytest.param(name, marks=pytest.mark.release) for name in ALSO_CALIBRATED)])
def test_calibration_lowers_the_loss_of_each_kind_of_layer(name, normalize, tmp_path):
    checkpoint = normalize(save_recent(tmp_path, name)[name])
    # On a few hundred tokens, those that a router sends elsewhere move the KL by more than calibration does.
    (reference,) = gate.references([checkpoint], tokens=2048)
    calibrate([checkpoint], tokens=1024)
    codes = codes_for(checkpoint, "vllm-int4")
    assert not json.loads((codes.parent / NOTES_FILE).read_text())["warnings"]
    plain, calibrated = gate.judge_all(
        [
            ("vllm-int4", checkpoint.convert("vllm-int4"), checkpoint, reference),
            ("vllm-int4", checkpoint.convert("vllm-int4", quantized=codes), checkpoint, reference, codes),
        ]
    )
    assert isinstance(calibrated, dict), calibrated
    assert "codes" in [check["name"] for check in calibrated["checks"]]
    assert calibrated["quality"]["mean_kl"] < plain["quality"]["mean_kl"] - 2 * plain["quality"]["kl_standard_error"]

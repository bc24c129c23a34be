"""Every format that takes the quantiser's codes, through the gate, and faults in each new layout."""

import json
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support import gate, miniatures, oracles
from support.calibration import calibrate, codes_for, codes_of, job_for
from support.ggufs import Editable
from support.packing import plan_for, written
from support.steps import Normalized, mean_kl
from weightsmith.evaluate.reference.expected import read_expected
from weightsmith.model.safetensors_file import read_safetensors

pytestmark = pytest.mark.containers

MODELS = {"llama": miniatures.llama32, "phi3": miniatures.phi3}
FOLDERS = ("onnx-int4", "onnx-portable-int4", "trtllm-int4", "mlc-q4f16_1", "vllm-int4")
CASES = [
    *(("llama", target) for target in (*FOLDERS, "gguf-q4_0", "gguf-q2_k", "gguf-iq3_xxs")),
    # Its matrices are fused. One format cuts them, and the other takes them whole.
    *(("phi3", target) for target in ("onnx-int4", "vllm-int4")),
]
MORE_CASES = [
    *(("phi3", target) for target in (*FOLDERS, "gguf-q4_0") if ("phi3", target) not in CASES),
    *(("llama", target) for target in ("mlc-q4f32_1", "gguf-q4_1", "gguf-q5_0", "gguf-q5_1", "gguf-iq4_nl")),
    *(("llama", f"gguf-{kind}") for kind in ("q3_k_m", "q4_k_m", "q6_k", "iq4_xs", "iq2_xxs", "iq2_m")),
]
VLLM = ("vllm-int4", "vllm-fp8", "vllm-nvfp4")
TRTLLM_MATRIX, VLLM_MATRIX = "transformer.layers.1.mlp.proj", "model.layers.1.mlp.down_proj"


def swapped_nibbles(data):
    return (data << 4) | (data >> 4)


def next_codes(data):
    """As a zero point that is off by one would give."""
    return ((data + 1) & 15) | ((data + 16) & 240)


def transposed(scales):
    return scales.T


def in_file(name, change, *, as_bytes=False):
    def plant(folder):
        (path,) = folder.glob("*.safetensors")
        whole = path.read_bytes()
        start = 8 + int.from_bytes(whole[:8], "little")
        first, stop = (start + offset for offset in json.loads(whole[8:start])[name]["data_offsets"])
        values = read_safetensors(path)[name].whole()
        path.write_bytes(whole[:first] + change(values.view(np.uint8) if as_bytes else values).tobytes() + whole[stop:])

    return plant


def in_gguf(change):
    def plant(folder):
        file = Editable(folder / "model.gguf")
        codes = file.tensors["blk.1.ffn_down.weight"].reshape(-1, 18)[:, 2:]
        codes[:] = change(codes)
        file.save(folder / "model.gguf")

    return plant


FAULTS = {
    "trtllm-int4": {
        "nibbles": in_file(f"{TRTLLM_MATRIX}.weight", swapped_nibbles, as_bytes=True),
        "zero point": in_file(f"{TRTLLM_MATRIX}.weight", next_codes, as_bytes=True),
        "scales": in_file(f"{TRTLLM_MATRIX}.weights_scaling_factor", transposed),
        "input scales": in_file(f"{TRTLLM_MATRIX}.prequant_scaling_factor", lambda ones: 2 * ones),
    },
    "vllm-int4": {
        "nibbles": in_file(f"{VLLM_MATRIX}.weight_packed", swapped_nibbles, as_bytes=True),
        "zero point": in_file(f"{VLLM_MATRIX}.weight_packed", next_codes, as_bytes=True),
        "scales": in_file(f"{VLLM_MATRIX}.weight_scale", transposed),
    },
    "vllm-nvfp4": {
        "nibbles": in_file(f"{VLLM_MATRIX}.weight_packed", swapped_nibbles, as_bytes=True),
        "scales": in_file(f"{VLLM_MATRIX}.weight_scale", transposed),
        "global scale": in_file(f"{VLLM_MATRIX}.weight_global_scale", np.reciprocal),
    },
    "vllm-fp8": {"scales": in_file(f"{VLLM_MATRIX}.weight_scale", np.flipud)},
    "gguf-q4_0": {"nibbles": in_gguf(swapped_nibbles), "zero point": in_gguf(next_codes)},
}
PLAIN_FAULTS = [(target, fault) for target in ("trtllm-int4", *VLLM) for fault in FAULTS[target]]
CALIBRATED_FAULTS = [
    (target, fault) for target in ("trtllm-int4", "vllm-int4", "gguf-q4_0") for fault in FAULTS[target]
]


def packed(checkpoint, target, codes, **options):
    if not target.startswith("gguf"):
        return checkpoint.convert(target, quantized=codes, **options)
    (folder,) = written(
        (Path(tempfile.mkdtemp(dir=checkpoint.folder.parent)), *plan_for(checkpoint, target[5:]), codes)
    )
    return folder


def with_swapped_matrices(codes):
    """A fault of the quantiser, which the writer then packs faithfully."""
    copy = shutil.copytree(codes, codes.with_name("swapped"))
    other = {"gate": "up", "up": "gate"}
    for path in copy.glob("*.safetensors"):
        tensors = load_file(path).items()
        save_file({re.sub(r"(?<=1\.mlp\.)(gate|up)", lambda found: other[found[0]], n): t for n, t in tensors}, path)
    return copy


class Bench:
    def __init__(self, root):
        self.checkpoints = {
            name: Normalized(make().save(root / name / "source"), root / name) for name, make in MODELS.items()
        }
        self.references = dict(zip(MODELS, gate.references(self.checkpoints.values()), strict=True))
        calibrate(self.checkpoints.values(), tokens=512)
        self.cases = {}
        self._add_calibrated(CASES)
        # Only one part of a fused matrix takes no codes.
        wide_v = {"keep_8bit": ["v_proj"]}
        self._add("wide v", "onnx-int4", codes_for(self.checkpoints["phi3"], "onnx-int4", **wide_v), "phi3", **wide_v)
        for target in ("trtllm-int4", *VLLM):
            self._add(("plain", target), target, None)
        codes = self.cases["llama", "trtllm-int4"][-1]
        self._add("ranks", "trtllm-int4", codes, tensor_parallel=2)
        self._add("swapped", "trtllm-int4", with_swapped_matrices(codes))
        for base, faults in (("plain", PLAIN_FAULTS), ("llama", CALIBRATED_FAULTS)):
            for target, fault in faults:
                _, folder, *rest = self.cases[base, target]
                copy = shutil.copytree(folder, folder.with_name(f"{folder.name} {fault}"))
                FAULTS[target][fault](copy)
                self.cases[base, target, fault] = (target, copy, *rest)
        self.verdicts = dict(zip(self.cases, gate.judge_all(self.cases.values()), strict=True))

    def judge_too(self, cases):
        self._add_calibrated(cases)
        self.verdicts |= zip(cases, gate.judge_all(self.cases[case] for case in cases), strict=True)

    def _add_calibrated(self, cases):
        all_codes = codes_of(job_for(self.checkpoints[name], target) for name, target in cases)
        for (name, target), codes in zip(cases, all_codes, strict=True):
            self._add((name, target), target, codes, name)

    def _add(self, key, target, codes, name="llama", **options):
        folder = packed(self.checkpoints[name], target, codes, **options)
        self.cases[key] = (target, folder, self.checkpoints[name], self.references[name], *filter(None, [codes]))

    def kl(self, key):
        assert isinstance(self.verdicts[key], dict), self.verdicts[key]
        return self.verdicts[key]["quality"]["mean_kl"]


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return Bench(tmp_path_factory.mktemp("calibrated"))


def holds_the_codes(bench, case):
    statuses = [check["status"] for check in bench.verdicts[case]["checks"] if check["name"] == "codes"]
    return bench.kl(case) > 0 and statuses == ["passed"]


@pytest.mark.parametrize("case", [*CASES, "wide v"], ids=str)
def test_it_holds_the_codes_and_passes_the_gate(bench, case):
    assert isinstance(bench.verdicts[case], dict), bench.verdicts[case]
    assert holds_the_codes(bench, case)


@pytest.mark.release
def test_so_do_the_other_types_and_a_fused_model_in_the_other_formats(bench):
    bench.judge_too(MORE_CASES)
    assert [case for case in MORE_CASES if not holds_the_codes(bench, case)] == []


@pytest.mark.parametrize("target", ["trtllm-int4", "vllm-int4"])
def test_it_loses_less_than_plain_rounding_at_the_same_size(bench, target):
    assert bench.kl(("llama", target)) < bench.kl(("plain", target))
    sizes = {sum(path.stat().st_size for path in bench.cases[key, target][1].iterdir()) for key in ("llama", "plain")}
    assert len(sizes) == 1


def test_ranks_share_the_codes_out(bench):
    assert bench.kl("ranks") == bench.kl(("llama", "trtllm-int4"))


@pytest.mark.parametrize(("target", "fault"), CALIBRATED_FAULTS)
def test_a_fault_in_a_layout_departs_from_the_codes(bench, target, fault):
    matrix = "blk.1.ffn_down" if target.startswith("gguf") else VLLM_MATRIX
    assert all(phrase in bench.verdicts["llama", target, fault] for phrase in ("`codes` failed", matrix))


@pytest.mark.parametrize(("target", "fault"), PLAIN_FAULTS)
def test_without_codes_it_departs_from_the_source(bench, target, fault):
    assert all(phrase in bench.verdicts["plain", target, fault] for phrase in ("`tensors` failed", VLLM_MATRIX))


def test_codes_of_the_wrong_matrix_depart_from_the_source(bench):
    assert all(phrase in bench.verdicts["swapped"] for phrase in ("`tensors` failed", "layers.1.mlp.gate_proj"))


def test_transformers_loads_vllms_folders_and_gives_the_gates_figures(bench):
    keys = [("llama", "vllm-int4"), *(("plain", target) for target in VLLM)]
    (window,) = read_expected(bench.references["llama"]).windows
    folders = [bench.cases[key][1] for key in keys]
    assert oracles.ask("compressed_folders", folders=folders, ids=window.ids) == []
    for key, folder in zip(keys, folders, strict=True):
        found = mean_kl(window.logits(bench.references["llama"]), np.load(f"{folder}.npy"))
        assert found == pytest.approx(bench.kl(key), rel=1e-3), key


def test_matrices_that_vllm_fuses_share_their_global_scale(bench):
    tensors = read_safetensors(bench.cases["plain", "vllm-nvfp4"][1] / "model.safetensors")
    scales = {
        name.split(".")[-2]: each.whole()[0] for name, each in tensors.items() if ".0." in name and "global" in name
    }
    assert scales["q_proj"] == scales["k_proj"] == scales["v_proj"] != scales["gate_proj"] == scales["up_proj"]


def test_model_optimizer_packs_the_same_groups_for_tensorrt_llm(bench):
    checkpoint = bench.checkpoints["llama"]
    matrices = {
        TRTLLM_MATRIX: [VLLM_MATRIX],
        "transformer.layers.0.attention.qkv": [f"model.layers.0.self_attn.{part}_proj" for part in "qkv"],
    }
    (source,), artifact = checkpoint.folder.glob("*.safetensors"), checkpoint.convert("trtllm-int4")
    files = {"source": source, "artifact": artifact / "rank0.safetensors"}
    package = oracles.packages(oracles.MODEL_OPTIMIZER)
    assert oracles.ask("model_optimizer", package=package, matrices=matrices, group=64, **files) == [True, True]

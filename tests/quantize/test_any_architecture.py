"""Architectures that only llama.cpp's converter knows, as gguf-auto and as a q4_0 with our own codes."""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support import foreign, gate, tokenizers
from support.ggufs import Editable
from support.kernel import kernel_folder
from support.packing import written
from support.recent import MAKERS, save_recent
from support.steps import Normalized
from support.workspace import SHORT_EVAL
from weightsmith.base.step import NOTES_FILE
from weightsmith.model.gguf.file import read_gguf
from weightsmith.model.gguf.grids import GRIDS
from weightsmith.model.tensor_map import read_map

pytestmark = [pytest.mark.containers, pytest.mark.extended]

HYBRID = "qwen3_5_moe"
OTHERS = ("qwen3_5", "gemma4", "nemotron_h", "nemotron_h_moe", "gpt_neox", "mamba", "falcon_h1", "deepseek_v3")
NAMES = [HYBRID, *(pytest.param(name, marks=pytest.mark.release) for name in OTHERS)]
CONVERSION = {"kind": "lossless", "text_only": False}
EXPERTS, MIXER = "blk.1.ffn_up_exps.weight", "blk.0.ssm_out.weight"


def swap_experts(rows):
    half = len(rows) // 4
    rows[: 2 * half] = np.roll(rows[: 2 * half], half, axis=0)


def zero_an_expert(rows):
    rows[-len(rows) // 4 :] = 0


def damage_a_row(rows):
    rows[70] = rows[71]


def swap_heads(rows):
    """Moves whole blocks, as a wrong order of the value heads would."""
    rows[:] = np.roll(rows, rows.shape[1] // 4, axis=1)


FAULTS = {swap_experts: EXPERTS, zero_an_expert: EXPERTS, damage_a_row: EXPERTS, swap_heads: MIXER}


def in_file(folder, fault):
    copy = shutil.copytree(folder, folder.with_name(fault.__name__))
    file = Editable(copy / "model.gguf")
    blocks = file.tensors[FAULTS[fault]]
    fault(blocks.reshape(-1, blocks.shape[-1]))
    file.save(copy / "model.gguf")
    return copy


def in_codes(lossless, plan, codes, fault):
    """A fault of the quantiser, which the writer then packs faithfully."""
    codes = shutil.copytree(codes, codes.with_name(f"codes {fault.__name__}"))
    files = {path: load_file(path) for path in codes.glob("*.safetensors")}
    for part in ("codes", "scales"):
        own = {n: each for file in files.values() for n, each in file.items() if FAULTS[fault] in n and part in n}
        arrays = [own[name] for name in sorted(own)]
        fault(rows := np.concatenate(arrays))
        for array, changed in zip(arrays, np.split(rows, len(arrays)), strict=True):
            array[:] = changed
    for path, tensors in files.items():
        save_file(tensors, path)
    (folder,) = written((codes.with_name(f"packed {fault.__name__}"), lossless, plan, codes))
    return folder, codes


class Built:
    def __init__(self, root, names):
        self._root, self._names = root, names
        sources = save_recent(root, *(name for name in names if name in MAKERS))
        sources |= foreign.save_foreign(root, *(name for name in names if name not in MAKERS))
        self._checkpoints = {name: Normalized(sources[name], root / name) for name in names}
        self._references = dict(zip(names, gate.references(self._checkpoints.values()), strict=True))
        checkpoint = {name: each.folder for name, each in self._checkpoints.items()}
        (root / "text").mkdir()
        (root / "text/text.txt").write_text("\n".join(tokenizers.corpus())[:3000])
        text = {"checkpoint": checkpoint, "calibration": dict.fromkeys(names, root / "text")}

        # Under the name by which the gate's helpers find them.
        jobs = [
            gate.lay_out(Path(f"{folder}.map"), "targets.gguf.map_upstream", CONVERSION, checkpoint=folder)
            for folder in checkpoint.values()
        ]
        self.maps = dict(zip(names, map(gate.output, gate.run_in("upstream", jobs)), strict=True))
        lossless = self._stage("upstream", "targets.gguf.upstream", CONVERSION, checkpoint=checkpoint, map=self.maps)
        self.plain = self._stage("llamacpp", "targets.gguf.quantize", {"kind": "q4_0"}, artifact=lossless)

        sensitivity = self._stage("reference", "quantize.sensitivity", {}, **text)
        measured = text | {
            "sensitivity": sensitivity,
            "kernel": dict.fromkeys(names, kernel_folder()),
            "map": self.maps,
        }

        def calibrated(kind, **mix):
            plan = self._stage("llamacpp", "targets.gguf.plan", {"kind": kind}, artifact=lossless, map=self.maps, **mix)
            codes = self._stage("reference", "quantize.round", {}, **measured, plan=plan)
            packed = self._stage("llamacpp", "targets.gguf.pack", {}, artifact=lossless, plan=plan, quantized=codes)
            return plan, codes, packed

        plan, codes, self.packed = calibrated("q4_0")
        self.codes = codes
        losses = self._stage("reference", "targets.gguf.auto.measure", {}, **measured)
        mix = self._stage("llamacpp", "targets.gguf.auto.choose", self._size_of_plain, artifact=lossless, losses=losses)
        _, codes_of_auto, self.auto = calibrated("auto", mix=mix)

        cases = {}
        for name in names:
            cases[name, "plain"], cases[name, "auto"] = [self.plain[name]], [self.auto[name], codes_of_auto[name]]
            cases[name, "calibrated"] = [self.packed[name], codes[name]]
        for fault in FAULTS if HYBRID in names else ():
            cases[HYBRID, "file", fault] = [in_file(self.packed[HYBRID], fault), codes[HYBRID]]
            cases[HYBRID, "codes", fault] = in_codes(lossless[HYBRID], plan[HYBRID], codes[HYBRID], fault)
        judged = [
            ("gguf", folder, self._checkpoints[name], self._references[name], *rest)
            for (name, *_), (folder, *rest) in cases.items()
        ]
        self.verdicts = dict(zip(cases, gate.judge_all(judged), strict=True))

    def _size_of_plain(self, name):
        return {"bytes": size_of(self.plain[name]), "context": 0}

    def _stage(self, image, step, params, **inputs):
        """Runs a step for every model in one process. `params` may be a function of the model's name."""
        jobs = [
            gate.lay_out(
                Path(tempfile.mkdtemp(prefix=f"{step}-", dir=self._root / name)),
                step,
                params(name) if callable(params) else params,
                **{role: folders[name] for role, folders in inputs.items()},
            )
            for name in self._names
        ]
        done = gate.run_in(image, jobs)
        return dict(zip(self._names, map(gate.output, done), strict=True))

    def kl(self, *case):
        assert isinstance(self.verdicts[case], dict), self.verdicts[case]
        return self.verdicts[case]["quality"]["mean_kl"]


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    return Built(tmp_path_factory.mktemp("hybrid"), [HYBRID])


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    return Built(tmp_path_factory.mktemp("others"), OTHERS)


@pytest.fixture
def built(name, request):
    return request.getfixturevalue("hybrid" if name == HYBRID else "others")


@pytest.mark.parametrize("name", NAMES)
def test_q4_0_holds_our_codes_in_every_matrix_and_loses_less_than_plain_rounding(built, name):
    assert built.kl(name, "calibrated") < built.kl(name, "plain")
    tensors = read_gguf(built.packed[name] / "model.gguf").tensors.values()
    on_grid = [each.name for each in tensors if each.type.name in GRIDS]
    (check,) = (check for check in built.verdicts[name, "calibrated"]["checks"] if check["name"] == "codes")
    assert check["detail"].startswith(f"{len(on_grid)} matrices hold exactly")
    of_packing, of_rounding = (
        json.loads((each[name].parent / NOTES_FILE).read_text())["warnings"] for each in (built.packed, built.codes)
    )
    # llama.cpp multiplies by these from the other side.
    assert ["kv_b_proj" in each for each in of_rounding] == [True] * any("attn_k_b" in each for each in on_grid)
    assert not of_packing


@pytest.mark.parametrize("name", NAMES)
def test_auto_fills_the_size_of_q4_0_and_loses_less(built, name):
    assert 0.97 * size_of(built.plain[name]) < size_of(built.auto[name]) <= size_of(built.plain[name])
    assert built.kl(name, "auto") < built.kl(name, "plain")


def test_the_map_says_what_the_converter_did(hybrid):
    found = read_map(hybrid.maps[HYBRID])
    (mixer,) = found[MIXER].pieces
    assert mixer.source.endswith("layers.0.linear_attn.out_proj.weight")
    assert list(mixer.columns) != sorted(mixer.columns) == list(range(found[MIXER].shape[1]))
    assert len(found[EXPERTS].shape) == 3 and all(
        "layers.1.mlp.experts" in each.source for each in found[EXPERTS].pieces
    )
    assert not found["blk.0.attn_norm.weight"].pieces and not found["blk.0.ssm_a"].pieces


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(("where", "check"), [("file", "`codes` failed"), ("codes", "`tensors` failed")])
def test_a_fault_in_the_file_departs_from_the_codes_and_one_in_those_from_the_source(hybrid, where, check, fault):
    assert all(phrase in hybrid.verdicts[HYBRID, where, fault] for phrase in (check, FAULTS[fault]))


@pytest.mark.release
def test_the_real_gpt2_gains_as_auto_and_with_our_codes(warm):
    warm.build(foreign.GPT2, "gguf-q4_0", options=SHORT_EVAL).ok()
    plain = warm.record("gguf-q4_0")["quality"]
    quantize = {"method": "gptq", "tokens": 1280, "fit": plain["size_bytes"]}
    warm.build(foreign.GPT2, "gguf-q4_0", "gguf-auto", options=SHORT_EVAL | {"quantize": quantize}).ok()
    ours, auto = warm.record("gguf-q4_0"), warm.record("gguf-auto")
    assert [check["detail"][:11] for check in ours["checks"] if check["name"] == "codes"] == ["49 matrices"]
    assert ours["calibrated"] and max(ours["quality"]["mean_kl"], auto["quality"]["mean_kl"]) < plain["mean_kl"] / 2
    assert auto["quality"]["size_bytes"] <= plain["size_bytes"]

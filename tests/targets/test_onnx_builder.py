"""GenAI's builder with our codes, and its graph for the gate."""

import shutil

import numpy as np
import onnx
import pytest

from support import calibration, gate
from support.foreign import save_foreign
from support.steps import Normalized

pytestmark = [pytest.mark.containers, pytest.mark.extended]

FOR_THE_GATE = {"kind": "fp32", "provider": "cpu", "for_the_gate": True, "text_only": False}


def with_one_code_changed(folder):
    copy = shutil.copytree(folder, folder.with_name("changed"))
    graph = onnx.load(copy / "model.onnx", load_external_data=False).graph
    proto = next(each for each in graph.initializer if each.name.endswith("o_proj.MatMul.weight_Q4"))
    offset = next(int(entry.value) for entry in proto.external_data if entry.key == "offset")
    data = np.memmap(copy / "model.onnx.data", np.uint8, "r+")
    data[offset] ^= 1
    data.flush()
    return copy


@pytest.mark.parametrize(
    ("name", "provider"),
    [
        ("granite", "cpu"),
        pytest.param("gemma3_text", "cpu", marks=pytest.mark.release),
        pytest.param("granite", "cuda", marks=pytest.mark.release),
    ],
)
def test_calibration_lowers_the_loss_and_the_gate_needs_no_float32_copy(tmp_path, name, provider):
    checkpoint = Normalized(save_foreign(tmp_path, name)[name], tmp_path)
    (reference,) = gate.references([checkpoint])
    calibration.calibrate([checkpoint])
    codes = calibration.codes_for(checkpoint, "onnx-int4", converter="upstream", provider=provider)

    def job(label, step, params=None, **inputs):
        return gate.lay_out(tmp_path / label, step, params, **inputs)

    int4 = {"kind": "int4", "provider": provider, "block_size": 32, "text_only": False}
    builds = {"exact": (FOR_THE_GATE, {}), "plain": (int4, {}), "calibrated": (int4, {"quantized": codes})}
    jobs = [job(n, "targets.onnx.upstream", p, checkpoint=checkpoint.folder, **own) for n, (p, own) in builds.items()]
    folders = dict(zip(builds, map(gate.output, gate.run_in("upstream", jobs)), strict=True))
    graph = onnx.load(folders["exact"] / "model.onnx", load_external_data=False).graph
    wide = [each.name for each in graph.initializer if each.data_type == onnx.TensorProto.FLOAT and len(each.dims) > 1]
    assert all("_cache" in each for each in wide), wide

    runs = [
        job(f"{n}.run", "evaluate.onnx.observe_upstream", artifact=f, reference=reference) for n, f in folders.items()
    ]
    observed = dict(zip(builds, map(gate.output, gate.run_in("onnx", runs)), strict=True))
    folders["changed"], observed["changed"] = with_one_code_changed(folders["calibrated"]), observed["calibrated"]
    common = {"checkpoint": checkpoint.folder, "reference": reference}
    common |= {"exact": folders["exact"], "exact_observed": observed["exact"]}
    judges = [
        job(f"{n}.judge", "evaluate.onnx.judge_upstream", artifact=folders[n], observed=observed[n], **common, **own)
        for n, own in {"plain": {}, "calibrated": {"quantized": codes}, "changed": {"quantized": codes}}.items()
    ]
    plain, calibrated, changed = gate.with_figures(gate.run_in("reference", judges), ["onnx-int4"] * 3)
    assert isinstance(plain, dict) and isinstance(calibrated, dict), (plain, calibrated)
    assert {check["name"]: check["status"] for check in calibrated["checks"]}["codes"] == "passed"
    assert calibrated["quality"]["mean_kl"] < plain["quality"]["mean_kl"]
    assert "`codes` failed" in changed and "o_proj" in changed

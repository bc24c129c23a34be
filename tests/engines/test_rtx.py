"""Real engines, from NVIDIA's real builder."""

import onnx
import pytest

from support.jetsons import RTX_4090, stand_in_nvidia_smi
from support.operators import outside_tensorrt_10_3
from support.workspace import NO_EVAL, SHORT_EVAL, sha256

pytestmark = [pytest.mark.containers, pytest.mark.extended]


def test_an_engine_is_built_from_our_graph_without_a_gpu(warm, llama):
    workspace = warm.with_environment(CUDA_VISIBLE_DEVICES="")
    run = workspace.build(llama, "engine-rtx-int4", "onnx-portable-int4", options=SHORT_EVAL).ok()
    assert "The engine was not run" in run.output
    graph, record = workspace.result("onnx-portable-int4"), workspace.record("engine-rtx-int4")
    assert not outside_tensorrt_10_3(onnx.load(graph / "model.onnx"))
    assert (record["passed"], record["level"], record["speed"]) == (True, "built", None)
    assert record["quality"].keys() == {"size_bytes"}
    assert workspace.record("engine-rtx-int4", "engine.json")["toolchain"].startswith("TensorRT for RTX 1.7")
    assert engine_bytes(workspace, "engine-rtx-int4") > (graph / "model.onnx.data").stat().st_size


def engine_bytes(workspace, target):
    return (workspace.result(target) / "model.engine").stat().st_size


@pytest.mark.release
def test_an_engine_follows_its_precision_and_its_device(warm, llama):
    workspace, engines = warm.with_environment(CUDA_VISIBLE_DEVICES=""), ["engine-rtx-fp16", "engine-rtx-int4"]
    workspace.build(llama, *engines, "onnx-portable-fp16", options=SHORT_EVAL).ok()
    assert not outside_tensorrt_10_3(onnx.load(workspace.result("onnx-portable-fp16") / "model.onnx"))
    # Two layers of 589,824 weights, most of which lose 12 bits.
    assert 1.2e6 < engine_bytes(workspace, engines[0]) - engine_bytes(workspace, engines[1]) < 1.8e6

    for_any_gpu = sha256(workspace.result(engines[0]) / "model.engine")
    run = workspace.build(llama, engines[0], options=NO_EVAL | {"engine": {"device": "sm86-24gb"}}).ok()
    assert run.ran == ["engine-rtx-fp16 build"]
    assert workspace.record(engines[0])["level"] == "skipped"
    assert sha256(workspace.result(engines[0]) / "model.engine") != for_any_gpu


@pytest.mark.release
def test_with_a_stand_in_nvidia_smi_the_gate_asks_for_the_real_driver(warm, llama, tmp_path):
    programs = stand_in_nvidia_smi(tmp_path / "bin", RTX_4090)
    workspace = warm.with_programs(programs).with_environment(CUDA_VISIBLE_DEVICES=1)
    workspace.build(llama, "engine-rtx-fp16", options=SHORT_EVAL).refused("error: m engine-rtx-fp16 run: CUDA")
    assert not workspace.result("engine-rtx-fp16").exists()

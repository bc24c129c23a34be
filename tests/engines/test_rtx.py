"""Real engines, from NVIDIA's real builder."""

import onnx
import pytest

from support.jetsons import RTX_4090, stand_in_nvidia_smi
from support.operators import outside_tensorrt_10_3
from support.workspace import NO_EVAL, SHORT_EVAL, sha256

pytestmark = [pytest.mark.containers, pytest.mark.extended]


def test_engines_are_built_from_our_graph_without_a_gpu(warm, llama):
    workspace = warm.with_environment(CUDA_VISIBLE_DEVICES="")
    engines, graphs = ["engine-rtx-fp16", "engine-rtx-int4"], ["onnx-portable-fp16", "onnx-portable-int4"]
    run = workspace.build(llama, *engines, *graphs, options=SHORT_EVAL).ok()
    assert "The engine was not run" in run.output
    sizes = []
    for target, graph in zip(engines, graphs, strict=True):
        assert not outside_tensorrt_10_3(onnx.load(workspace.result(graph) / "model.onnx"))
        record, engine = workspace.record(target), workspace.result(target) / "model.engine"
        assert (record["passed"], record["level"], record["speed"]) == (True, "built", None)
        assert record["quality"].keys() == {"size_bytes"}
        assert workspace.record(target, "engine.json")["toolchain"].startswith("TensorRT for RTX 1.7")
        assert engine.stat().st_size > (workspace.result(graph) / "model.onnx.data").stat().st_size
        sizes.append(engine.stat().st_size)
    # Two layers of 589,824 weights, most of which lose 12 bits.
    assert 1.2e6 < sizes[0] - sizes[1] < 1.8e6

    for_any_gpu = sha256(workspace.result(engines[0]) / "model.engine")
    run = workspace.build(llama, engines[0], options=NO_EVAL | {"engine": {"device": "sm86-24gb"}}).ok()
    assert run.ran == ["engine-rtx-fp16 build"]
    assert workspace.record(engines[0])["level"] == "skipped"
    assert sha256(workspace.result(engines[0]) / "model.engine") != for_any_gpu


def test_with_a_stand_in_nvidia_smi_the_gate_asks_for_the_real_driver(warm, llama, tmp_path):
    programs = stand_in_nvidia_smi(tmp_path / "bin", RTX_4090)
    workspace = warm.with_programs(programs).with_environment(CUDA_VISIBLE_DEVICES=1)
    workspace.build(llama, "engine-rtx-fp16", options=SHORT_EVAL).refused("error: m engine-rtx-fp16 run: CUDA")
    assert not workspace.result("engine-rtx-fp16").exists()

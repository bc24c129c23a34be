"""The real builders on a real GPU, with the real SmolLM2. They pull the vendor images for this machine."""

import pytest

from support.workspace import SMOLLM2
from weightsmith.base.errors import UserError
from weightsmith.engines.builders import ENGINE_TARGETS, refuse_device
from weightsmith.host.gpu.machine import find_gpu
from weightsmith.host.images.vendor import vendor_definition
from weightsmith.host.locations import WORKFLOW
from weightsmith.records.engine_options import EngineOptions

pytestmark = pytest.mark.hardware

# With room above what the portable artifacts lose.
MOST_KL = {"fp16": 2e-3, "int8": 0.1, "int4": 2.0}
OF_GGUFS = {"f16": 2e-3, "q4_k_m": 0.1}
TARGETS = (
    *(f"engine-{builder}-{precision}" for builder in ("tensorrt", "rtx", "trtllm") for precision in MOST_KL),
    *("engine-edgellm-fp16", "engine-mlc-fp16", "engine-mlc-int4"),
    *("engine-llamacpp-f16", "engine-llamacpp-q4_k_m"),
)


@pytest.mark.parametrize("target", TARGETS)
def test_an_engine_passes_the_gate_on_this_gpu(workspace, target):
    gpu, builder, precision = find_gpu(), ENGINE_TARGETS[target].builder, ENGINE_TARGETS[target].precision
    if gpu is None:
        pytest.skip("needs an NVIDIA GPU")
    try:
        refuse_device(builder, gpu.device)
        if builder.needs_gpu:
            vendor_definition(builder.name, builder.title, gpu.device, EngineOptions())
    except UserError as error:
        pytest.skip(str(error))
    workspace.build(SMOLLM2, target, options={"eval": {"max_kl": (MOST_KL | OF_GGUFS)[precision]}}).ok()
    record = workspace.record(target)
    assert (record["passed"], record["level"], record["speed"]["hardware"]) == (True, "ran", gpu.device.name)
    assert record["speed"]["tokens_per_second"] > 0
    assert record["speed"]["peak_memory_bytes"] > 0


def test_the_gate_measures_a_gguf_on_this_gpu_as_it_does_on_the_cpu(workspace):
    if (gpu := find_gpu()) is None:
        pytest.skip("needs an NVIDIA GPU")
    records = {}
    for device in ("cpu", "cuda"):
        options, flags = {"eval": {"device": device}}, ["--profile", WORKFLOW / "cuda"]
        workspace.build(SMOLLM2, "gguf-q4_k_m", options=options, flags=flags).ok()
        records[device] = workspace.record("gguf-q4_k_m")
    on_gpu = records["cuda"]
    assert on_gpu["passed"] and on_gpu["speed"]["hardware"] == gpu.device.name != records["cpu"]["speed"]["hardware"]
    assert any(f"llama.cpp on {gpu.device.name}" in check["detail"] for check in on_gpu["checks"])
    assert on_gpu["quality"]["mean_kl"] == pytest.approx(records["cpu"]["quality"]["mean_kl"], rel=0.1)

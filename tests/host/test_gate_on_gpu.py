"""Where llama.cpp runs for the gate, with a stand-in for nvidia-smi. The hardware tests run it on a GPU."""

import json
import re
from contextlib import chdir

import pytest

from support import gate, miniatures
from support.jetsons import H100, stand_in_nvidia_smi
from support.workspace import SHORT_EVAL
from weightsmith.host.images.vendor import _definitions
from weightsmith.host.plan import gate_gpu
from weightsmith.host.plan.plan import Plan
from weightsmith.host.plan.site import CUDA, Site

IMAGE = _definitions()["cuda"]["llamacpp"]["image"]
LOCK = json.dumps({"format_version": 1, "sources": {}, "images": {IMAGE: "sha256:" + "0" * 64}})
SMALL_CARD = "0, GPU-cccc, 8.6, 2048, 580.65.06, NVIDIA A2"


@pytest.fixture
def plan(tmp_path, monkeypatch, own_cache, llama):
    (tmp_path / "weightsmith.lock.json").write_text(LOCK)
    monkeypatch.setenv("WEIGHTSMITH_SYSTEM_ROOT", str(tmp_path / "root"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def call(*, cards=(H100,), profile=CUDA, is_large=True, **options):
        stand_in_nvidia_smi(tmp_path / "bin", *cards)
        if is_large:
            monkeypatch.setattr(gate_gpu, "WORTH_A_GPU", 1)
        model = {"source": str(llama), "targets": ["gguf-q4_0", "onnx-int4"], "options": {"eval": options}}
        with chdir(tmp_path):
            return Plan({"models": {"m": model}}, Site(profile, online=False)).models["m"]

    return call


@pytest.mark.parametrize(
    ("case", "is_on_gpu", "note"),
    [
        ({}, True, ""),
        ({"is_large": False}, False, ""),
        ({"is_large": False, "device": "cuda"}, True, ""),
        ({"device": "cpu"}, False, ""),
        ({"enabled": False}, False, ""),
        ({"cards": ()}, False, ""),
        ({"profile": ""}, False, ""),
        ({"activations": "float32"}, False, "in float32"),
        ({"cards": [SMALL_CARD]}, False, "gguf-q4_0 may not fit NVIDIA A2"),
        ({"cards": [SMALL_CARD], "device": "cuda"}, True, ""),
    ],
)
def test_a_gguf_runs_on_the_gpu_of_the_profile_cuda_or_its_user_is_told(plan, monkeypatch, case, is_on_gpu, note):
    # A miniature's weights fit anywhere.
    monkeypatch.setattr(gate_gpu, "CACHE_BYTES", 2 << 30)
    model = plan(**case)
    assert not model.refusals and list(model.on_gpu) == ["gguf-q4_0"] * is_on_gpu
    assert [note in each for each in model.notes] == [True] * bool(note)


def test_an_old_driver_is_refused_for_the_gguf_alone_with_a_remedy_that_works(plan):
    old = [H100.replace("580.65.06", "535.1")]
    ((target, refusal),) = plan(cards=old).refusals.items()
    assert target == "gguf-q4_0" and "driver 580" in refusal and "options.eval.device to cpu" in refusal
    assert not plan(cards=old, device="cpu").refusals


def test_each_step_that_runs_the_file_gets_the_gpu_and_the_engines_build_of_llamacpp(workspace, llama, tmp_path):
    (workspace.folder / "weightsmith.lock.json").write_text(LOCK)
    (tasks := tmp_path / "tasks.jsonl").write_text('{"prompt": "1 + 1 =", "expected": "2"}')
    options = {"eval": SHORT_EVAL["eval"] | {"device": "cuda", "tasks": tasks}}
    flags = ["--dry-run", "--printshellcmds", "--profile", workspace.project / "cuda"]
    with_gpu = workspace.with_programs(stand_in_nvidia_smi(tmp_path / "bin", H100))
    run = with_gpu.build(llama, "gguf-q8_0", "engine-llamacpp-q8_0", options=options, flags=flags).ok()
    jobs = dict(re.findall(r"^(?:local)?rule (\w+):\n(.*?^Shell command: .*?)$", run.output, re.MULTILINE | re.DOTALL))

    def order_of(rule):
        return json.loads((workspace.folder / re.search(r"\S+/orders/\S+", jobs[rule])[0]).read_text())

    for rule in ("measure_gguf", "run_gguf", "answer_samples", "answer_as_artifact"):
        assert "gpu=1" in jobs[rule] and re.search(r"image=\S+/vendor-.*programs=\S+/gguf/programs", jobs[rule])
        assert order_of(rule)["params"]["gpu"] == "NVIDIA H100 80GB HBM3"
    assert order_of("compile_llamacpp_for_gate") == order_of("compile_llamacpp")
    assert order_of("compile_llamacpp")["params"]["sm"] == 90
    assert "vendor-" not in jobs["judge_gguf"]


@pytest.mark.containers
def test_a_step_that_finds_no_gpu_fails_and_does_not_take_the_cpu(normalize, tmp_path):
    source = normalize(miniatures.llama32())
    inputs = {"artifact": source.gguf("q8_0").parent, "checkpoint": source.folder}
    params = {"measures": "speed", "gpu": "NVIDIA H100"}
    (job,) = gate.run_in("llamacpp", [gate.lay_out(tmp_path / "job", "evaluate.llamacpp.speed", params, **inputs)])
    error = (job / "error.txt").read_text()
    assert all(part in error for part in ("on NVIDIA H100", "can't find the GPU", "options.eval.device to cpu"))

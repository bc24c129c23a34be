"""The GPU code, on a machine with nvcc, CMake and PyTorch but no network or containers. See docs/engines.md.

The steps are the real ones, each in a process of its own. With ON_CPU=1 they are rehearsed without a GPU.
"""

import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from weightsmith.base.devices import parse_device
from weightsmith.engines.llamacpp import layout
from weightsmith.evaluate.runtimes.engines import cuda
from weightsmith.evaluate.runtimes.llamacpp.serve import gpu_flags
from weightsmith.evaluate.runtimes.serving import Served
from weightsmith.host.gpu.machine import find_gpu
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.model.gguf.grids import GRIDS
from weightsmith.model.gguf.names import LOSSES_FILE
from weightsmith.model.grid import Scheme
from weightsmith.model.quantized import read_decoded
from weightsmith.quantize import compile as compiling

pytestmark = pytest.mark.hardware

PROJECT = Path(__file__).parents[2]
BUNDLE = PROJECT / "bare-gpu"
FIRST_MATRIX = "model.layers.0.self_attn.q_proj.weight"
LIMITS = {"batch": 1, "context": 512, "prompt": 256}


@pytest.fixture
def gpu():
    found = find_gpu()
    return found.device if found else pytest.skip("needs an NVIDIA GPU")


@pytest.fixture
def device(request):
    return parse_device("cpu") if os.environ.get("ON_CPU") else request.getfixturevalue("gpu")


def run_step(module, folder, params, variables=None, **inputs):
    """Returns its output. A step that was cut off finds that again."""
    if not BUNDLE.exists():
        pytest.skip("needs the files of `uv run tests/bare/prepare.py`")
    shutil.rmtree(folder / "in", ignore_errors=True)
    for name in ("in", "out", "tmp"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for role, path in inputs.items():
        (folder / "in" / role).symlink_to(path)
    job = {"module": f"weightsmith.{module}", "params": params, "threads": len(os.sched_getaffinity(0))}
    (folder / "job.json").write_text(json.dumps(job))
    paths = os.pathsep.join([str(PROJECT / "scripts"), *sys.path, str(BUNDLE / "packages")])
    environment = os.environ | {"PYTHONPATH": paths} | (variables or {})
    done = subprocess.run([sys.executable, "-m", "weightsmith.base.step"], cwd=folder, env=environment)
    assert done.returncode == 0, [path.read_text() for path in folder.glob("tmp/failure.json")]
    return folder / "out"


def notes_of(output):
    return json.loads((output.parent / "tmp/notes.json").read_text())


def test_detection_agrees_with_pytorch(gpu):
    import torch

    seen = torch.cuda.get_device_properties(0)
    assert gpu.sm == 10 * seen.major + seen.minor
    assert gpu.memory_gb == pytest.approx(seen.total_memory / 2**30, rel=0.15)
    assert gpu.jetpack or gpu.name == seen.name


def test_the_driver_calls_allocate_and_copy(gpu):
    cuda.use_first_gpu()
    values, before = np.random.default_rng(0).normal(size=(256, 1 << 18)).astype(np.float32), cuda.free_bytes()
    buffer = cuda.Buffer(values.nbytes)
    buffer.write(values)
    cuda.Stream().wait()
    assert np.array_equal(buffer.read(values.shape), values)
    assert before - cuda.free_bytes() > values.nbytes / 2


def relative_error(found, wanted):
    return np.linalg.norm(np.float32(found) - np.float32(wanted)) / np.linalg.norm(np.float32(wanted))


def test_calibration_gives_what_it_does_on_the_cpu(device, tmp_path):
    """Not the same bytes: a last bit can change a drawn token, or a code and with it those that make up for it."""

    def on_both(module, params, **inputs):
        on_gpu, on_cpu = (
            run_step(module, tmp_path / module / name, params, variables, **inputs)
            for name, variables in (("gpu", {}), ("cpu", {"CUDA_VISIBLE_DEVICES": ""}))
        )
        assert device.is_cpu or "Calibration ran the model on an" in notes_of(on_gpu)["artifact"][0]
        assert not notes_of(on_cpu)["artifact"]
        return on_gpu, on_cpu

    given = {"checkpoint": BUNDLE / "checkpoint"}
    tensor_map = run_step("targets.gguf.map_native", tmp_path / "map", {}, **given)
    given["calibration"] = run_step("quantize.text", tmp_path / "text", {"tokens": 1024}, **given)
    on_gpu, given["sensitivity"] = on_both("quantize.sensitivity", {}, **given)
    files = list(given["sensitivity"].glob("*.safetensors"))
    assert files
    for path in files:
        found = load_file(on_gpu / path.name)
        for name, wanted in load_file(path).items():
            assert relative_error(found[name], wanted) < 0.1, (path.name, name)

    (kernel := tmp_path / "kernel").mkdir()
    compiling.compile_kernel("cc", kernel)
    codes = on_both("quantize.round", asdict(Scheme(GRIDS["Q4_0"])), **given, kernel=kernel)
    found, wanted = ({name: each.whole() for name, each in read_decoded(folder).items()} for folder in codes)
    source = read_any_checkpoint(given["checkpoint"]).tensors
    assert found.keys() == wanted.keys() and not notes_of(codes[0])["warnings"]
    assert np.mean(found[FIRST_MATRIX] == wanted[FIRST_MATRIX]) > 0.5
    for name in wanted:
        errors = [relative_error(each[name], source[name].whole()) for each in (found, wanted)]
        assert errors[0] == pytest.approx(errors[1], rel=0.05), name

    losses = on_both("targets.gguf.auto.measure", {}, **given, kernel=kernel, map=tensor_map)
    found, wanted = (json.loads((folder / LOSSES_FILE).read_text()) for folder in losses)
    assert wanted and found == {name: pytest.approx(each, rel=0.1) for name, each in wanted.items()}


def pytorchs_cublas():
    """CMake's switches for it, since a toolkit that came with PyTorch may have no other."""
    header = next((found for path in sys.path for found in Path(path).glob("nvidia/*/include/cublas_v2.h")), None)
    if header is None or Path("/usr/local/cuda/include/cublas_v2.h").exists():
        return []
    libraries = {name: next(header.parents[1].glob(f"lib/lib{name}.so*")) for name in ("cublas", "cublasLt")}
    return [
        *(f"-DCUDA_{name}_LIBRARY={path}" for name, path in libraries.items()),
        f"-DCMAKE_CUDA_FLAGS=-Xcompiler=-idirafter,{header.parent}",
        # Such a toolkit also lacks the stub of the driver's library, which only this feature links to.
        "-DGGML_CUDA_NO_VMM=ON",
        f"-DCMAKE_SHARED_LINKER_FLAGS=-Wl,-rpath,{header.parents[1] / 'lib'}",
    ]


@pytest.fixture
def programs(device):
    """Compiled once, in the bundle. A run that is cut off goes on where it stopped."""
    folder = BUNDLE / f"compiled-sm{device.sm}"
    if not (folder / "out/version").exists():
        source = {layout.SOURCE_ROLE: BUNDLE / layout.SOURCE_ROLE}
        params = {"sm": device.sm, "machine": platform.machine(), "features": [], "kernels": pytorchs_cublas()}
        run_step("engines.llamacpp.compile", folder, params, **source)
    return folder / "out"


def test_llamacpp_compiles(programs, device):
    assert (programs / layout.LIBRARIES / "libggml-cuda.so").exists() == (not device.is_cpu)


@pytest.mark.parametrize(
    ("kind", "draft", "kv_cache"), [("f16", "none", "f16"), ("q4_k_m", "model", "q8_0"), ("q4_k_m", "ngram", "q4_0")]
)
def test_a_llamacpp_engine_passes_the_gate(programs, device, tmp_path, kind, draft, kv_cache):
    handed, on = BUNDLE / f"handoff/gguf-{kind}", {"device": asdict(device)}
    params = on | {"builder": "llamacpp", "precision": kind, "limits": LIMITS, "cache_tokens": LIMITS["context"]}
    params |= {"draft": draft, "kv_cache": kv_cache}
    parts = {"artifact": handed / "artifact", "programs": programs, "draft": BUNDLE / "handoff/draft"}
    engine = run_step("engines.llamacpp.assemble", tmp_path / "build", params, **parts)
    given = {
        "engine": engine,
        "reference": BUNDLE / "handoff/likeliest/reference",
        "expectation": handed / "expectation",
    }
    ran = run_step("evaluate.runtimes.engines.llamacpp", tmp_path / "run", on, programs=programs, **given)
    judged = run_step("evaluate.formats.engine.judge", tmp_path / "judge", {}, engine_run=ran, **given)
    verdict, speed = json.loads((judged / "verdict.json").read_text()), notes_of(ran)["speed"]
    print(*(check["detail"] for check in verdict["checks"]), *verdict["notes"], speed, sep="\n")
    passed = {each["name"] for each in verdict["checks"] if each["status"] == "passed"}
    assert passed >= {"logits", "logits with the cache", *(["drafting"] if draft != "none" else [])}
    assert speed["tokens_per_second"] > 0 and speed["peak_memory_bytes"] > 0


def test_a_bundle_passes_its_check(programs, device, tmp_path):
    bundle = shutil.copytree(BUNDLE / "bundle", tmp_path / "bundle")
    for name in ("bin", "lib"):
        shutil.copytree(programs / name, bundle / name)
    files = [path for path in bundle.rglob("*") if path.is_file() and path.name != "SHA256SUMS"]
    changes = f"listed_files={len(files)}\nmachine={platform.machine()}\nfeatures=\n"
    if not device.is_cpu:
        changes += f"gpu_flags='{' '.join(gpu_flags(Served(file='', context=0, prompt=0, draft='model')))}'\n"
    (bundle / "settings.sh").write_text((bundle / "settings.sh").read_text() + changes)
    lines = [f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.relative_to(bundle)}\n" for path in files]
    (bundle / "SHA256SUMS").write_text("".join(lines))
    done = subprocess.run(["sh", bundle / "check"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(done.stdout)
    assert done.returncode == 0 and ("all layers are on it" in done.stdout) == (not device.is_cpu)
    assert json.loads((bundle / "check.json").read_text())["figures"]["draft_acceptance"] > 0


def test_llamacpp_measures_a_gguf_as_it_does_on_the_cpu(programs, device, tmp_path):
    on = {} if device.is_cpu else {"gpu": device.name}
    given = {name: BUNDLE / name for name in ("checkpoint", "reference")}
    given |= {"artifact": BUNDLE / "handoff/gguf-q4_k_m/artifact", "programs": programs}
    measured = run_step("evaluate.runtimes.llamacpp.step", tmp_path / "quality", on, **given)
    found, wanted = (
        json.loads((each / "verdict.json").read_text()) for each in (measured, BUNDLE / "handoff/gguf-q4_k_m/measured")
    )
    assert found["quality"]["mean_kl"] == pytest.approx(wanted["quality"]["mean_kl"], rel=0.2)
    assert f"llama.cpp on {on.get('gpu', 'the CPU')}" in found["checks"][0]["detail"]
    timed = run_step("evaluate.runtimes.llamacpp.step", tmp_path / "speed", on | {"measures": "speed"}, **given)
    speed = notes_of(timed)["speed"]
    assert speed["tokens_per_second"] > 0 and (device.is_cpu or speed["hardware"] == device.name)

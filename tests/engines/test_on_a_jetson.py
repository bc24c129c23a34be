"""The Jetson path from end to end, with a Jetson's system files and stand-ins for NVIDIA's programs."""

import json
import os
import shlex
import sys
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from support import miniatures, preloaded
from support.jetsons import JETSONS, TEGRA
from support.registry import running_registry
from support.releases import unpack
from support.servers import own_command_lines, served
from support.stand_in_image import STAND_INS, compile_driver, install_model, push_stand_in_image, python_of_jetpack_6
from support.steps import Normalized
from support.workspace import PROGRAMS, SHORT_EVAL, Workspace, cache_with_images, edit, sha256
from weightsmith.host.images.tools import apptainer_program

pytestmark = [pytest.mark.containers, pytest.mark.extended]


def for_release(*values):
    return pytest.param(*values, marks=pytest.mark.release)


ENGINE_STEPS = ["engine-fp16 build", "engine-fp16 judge", "engine-fp16 run"]
IN_AND_OUT = "--checkpoint_dir in/artifact --output_dir out --gemm_plugin auto"
LOGITS_AND_TIMINGS = "--gather_context_logits --output_timing_cache out/timing.cache"
TOLD = {
    "6.1": f"{IN_AND_OUT} --max_batch_size 1 --max_input_len 4096 --max_seq_len 8192 --max_num_tokens 4096 "
    f"{LOGITS_AND_TIMINGS}".split(),
    "6.2": f"{IN_AND_OUT} --max_batch_size 1 --max_input_len 1024 --max_seq_len 2048 --max_num_tokens 1024 "
    f"{LOGITS_AND_TIMINGS}".split(),
    "7.0": ["in/artifact", "out", {"max_batch_size": 1, "max_input_len": 4096, "max_kv_cache_capacity": 8192}],
    "7.2": ["in/artifact", "out", {"max_batch_size": 1, "max_input_len": 1024, "max_kv_cache_capacity": 2048}],
}


@dataclass(frozen=True)
class Bench:
    workspace: Workspace
    source: Path
    graph: Path
    image: str

    def jetson(self, folder, jetpack, graph=None, fault=None):
        root = JETSONS[jetpack].save(folder / "root")
        install_model(root, JETSONS[jetpack], graph or self.graph)
        if fault:
            (root / JETSONS[jetpack].driver / fault).touch()
        (folder / "work").mkdir()
        return replace(self.workspace, folder=folder / "work").with_environment(WEIGHTSMITH_SYSTEM_ROOT=root)

    def build(self, workspace, *targets, **engine):
        options = SHORT_EVAL | {"engine": {"image": self.image, **engine}}
        return workspace.build(
            self.source, *targets, options=options, flags=["--profile", workspace.project / "jetson"]
        )


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    """One store for all, so that the portable stage runs once."""
    folder = tmp_path_factory.mktemp("jetson")
    source = miniatures.llama32().save(folder / "llama")
    graph = Normalized(source, folder / "normalized").convert("onnx-portable-fp32")
    with running_registry(folder / "registry") as registry:
        yield Bench(Workspace.create(folder).with_common_store(), source, graph, push_stand_in_image(registry))


def logging_apptainer(workspace):
    program = workspace.folder.parent / "bin/apptainer"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\necho "$*" >>"{program}.log"\nexec "{preloaded.stand_in_folder()}/apptainer" "$@"\n')
    program.chmod(0o755)
    return workspace.with_programs(apptainer_program().parent).with_programs(program.parent), Path(f"{program}.log")


def checks_of_engine(record):
    return {check["name"]: check["status"] for check in record["checks"] if check["stage"] == "engine"}


def assert_the_example_generates(workspace, target, jetpack, opening=""):
    """What the stand-ins' graph gives with no cache. On the host, as a user would run it."""
    driver, result = workspace.folder.parent / "root" / JETSONS[jetpack].driver, workspace.result(target)
    compile_driver(driver)
    host = workspace.with_environment(PYTHONPATH=STAND_INS, LD_LIBRARY_PATH=driver)
    script = (
        f"import stand_in, tokenizers; tokenizer = tokenizers.Tokenizer.from_file('{result}/tokenizer.json'); "
        f"ids = tokenizer.encode('{opening}Once upon').ids; "
        "print(tokenizer.decode(stand_in.generate(ids, 64)[len(ids):]))"
    )
    wanted = host.run(sys.executable, "-c", script).ok().output
    assert len(wanted) > 64
    assert host.run(sys.executable, result / "generate.py", "Once", "upon").ok().output == wanted


@pytest.mark.parametrize("jetpack", [for_release("6.1"), "6.2", for_release("7.0"), "7.2"])
def test_the_profile_ends_with_an_evaluated_stand_in_engine(bench, tmp_path, jetpack):
    workspace, log = logging_apptainer(bench.jetson(tmp_path, jetpack))
    run = bench.build(workspace, "hf").ok()
    # Even where another Jetson has filled the store.
    assert set(ENGINE_STEPS) <= set(run.ran)
    record, engine = workspace.record("engine-fp16"), workspace.record("engine-fp16", "engine.json")
    assert (record["passed"], record["level"]) == (True, "ran")
    assert record["quality"]["mean_kl"] < 1e-6
    assert record["speed"].keys() == {"tokens_per_second", "peak_memory_bytes", "hardware", "measured_at"}
    assert record["speed"]["hardware"] == JETSONS[jetpack].board[0]
    second = {"generation": "passed"} if jetpack < "7" else {"not checked": "warning"}
    assert checks_of_engine(record) == {"finite logits": "passed", "logits": "passed", **second}
    assert f"is NVIDIA's runtime for language models on {JETSONS[jetpack].board[0]}" in record["notes"][0]

    told = workspace.record("engine-fp16", engine["file"])
    assert told["arguments"] == TOLD[jetpack]
    assert JETSONS[jetpack].release in told["release"]
    root, folders = tmp_path / "root", list(dict.fromkeys([JETSONS[jetpack].driver, TEGRA]))
    libraries = "".join(f"/{folder}:" for folder in folders) + "/.singularity.d/libs"
    assert told["libraries"].startswith(f"{libraries}:/stand_ins")
    assert told["libraries"].endswith(":/usr/local/tensorrt/lib")
    with_gpu = [shlex.split(line) for line in log.read_text().splitlines() if " --nv " in line]
    assert len(with_gpu) == 2
    for words in with_gpu:
        flags = [word for word in words[:-6] if "destination=/job" not in word and "destination=/tmp" not in word]
        assert [flag for flag in flags if flag != "--userns"] == [
            *("--quiet", "--nocolor", "exec", "--containall", "--no-eval"),
            *("--no-mount=bind-paths,cwd,home,hostfs,tmp", "--pwd=/job", "--net", "--network=none", "--nv"),
            *(f"--mount=type=bind,source={root / folder},destination=/{folder},ro" for folder in folders),
            "--mount=type=bind,source=/dev,destination=/dev",
            f"--mount=type=bind,source={root}/etc/nv_tegra_release,destination=/etc/nv_tegra_release,ro",
        ]
        assert words[-5:] == [
            "python3",
            "-s",
            "code/weightsmith/base/launch.py",
            "PYTHONPATH=/job/code",
            f"LD_LIBRARY_PATH={libraries}",
        ]

    assert_the_example_generates(workspace, "engine-fp16", jetpack, "" if jetpack < "7" else "user: ")
    serving = workspace.weightsmith("serve", workspace.result("engine-fp16"), "--port", "0", "--image", bench.image)
    serving.refused("has no trtllm-serve" if jetpack < "7" else "Edge-LLM has no server", "generate.py")
    if jetpack == "6.2":
        flags = ["--port", "0", "--image", bench.image, "--", "--api-key", "k3y"]
        workspace.weightsmith("serve", workspace.result("engine-fp16"), *flags).refused("takes no API key")


def test_the_llamacpp_builder_loads_in_the_python_of_jetpack_6(bench, tmp_path):
    modules = ("engines.llamacpp.compile", "engines.llamacpp.assemble", "evaluate.runtimes.llamacpp.on_device")
    modules += (
        "evaluate.runtimes.llamacpp.step",
        "evaluate.runtimes.llamacpp.adapter",
        "evaluate.runtimes.engines.llamacpp",
    )
    script = "import sys, unittest.mock; sys.modules['llama_cpp'] = unittest.mock.MagicMock(); "
    script += "import ctypes, numpy; ctypes.CDLL = unittest.mock.MagicMock(); "
    script += f"import {', '.join(f'weightsmith.{name}' for name in modules)}; print(sys.version)"
    workspace = bench.workspace.with_environment(PYTHONPATH=bench.workspace.project / "scripts")
    assert workspace.run(python_of_jetpack_6(tmp_path), "-B", "-c", script).ok().output.startswith("3.10")


def told_to_tensorrt(workspace, target):
    return json.loads(zipfile.ZipFile(workspace.result(target) / "model.engine").read("told.json"))


def test_stand_ins_for_tensorrt_and_mlc_pass_the_gate(bench, tmp_path):
    workspace = bench.jetson(tmp_path, "6.2")
    bench.build(workspace, "engine-tensorrt-int4", "engine-mlc-fp16", context=256, batch=2).ok()
    for target in ("engine-tensorrt-int4", "engine-mlc-fp16"):
        checks = checks_of_engine(workspace.record(target))
        assert checks == dict.fromkeys(["finite logits", "logits", "logits with the cache"], "passed")
    assert workspace.record("engine-tensorrt-int4")["quality"]["mean_kl"] > 1e-3
    assert not workspace.result("engine-fp16").exists()
    told = told_to_tensorrt(workspace, "engine-tensorrt-int4")
    assert told["pools"] == {"WORKSPACE": 2 << 30}
    assert told["shapes"]["input_ids"] == [[1, 1], [1, 1], [2, 128]]
    assert told["shapes"]["past_key_values.1.value"] == [[1, 2, 0, 64], [1, 2, 128, 64], [2, 2, 255, 64]]
    compiled = ["compile", "out/mlc-chat-config.json", "--device", "cuda", "--output", "out/model.so"]
    assert workspace.record("engine-mlc-fp16", "model.so")["arguments"] == compiled
    config = workspace.record("engine-mlc-fp16", "mlc-chat-config.json")
    sizes = [config["model_config"][key] for key in ("context_window_size", "prefill_chunk_size", "max_batch_size")]
    assert (config["context_window_size"], sizes) == (256, [256, 128, 2])

    with served(
        workspace, workspace.result("engine-mlc-fp16"), "--image", bench.image, "--api-key", "k3y-of-mlc"
    ) as client:
        arguments = client.models.list().data[0].id
        assert arguments.startswith(
            "serve in/result --model-lib in/result/model.so --device cuda --allow-origins [] --overrides "
            "max_num_sequence=2;max_total_seq_length=512;prefill_chunk_size=128 --host 127.0.0.1 --port"
        )
        assert arguments.endswith("--api-key=k3y-of-mlc")
        assert not [line for line in own_command_lines() if "k3y-of-mlc" in line]
    no_jetson = workspace.with_environment(WEIGHTSMITH_SYSTEM_ROOT=tmp_path / "nothing")
    no_jetson.weightsmith("serve", workspace.result("engine-mlc-fp16")).refused("for a GPU of SM 87 with JetPack 6.2")


@pytest.mark.release
def test_a_stand_in_for_tensorrt_gets_the_timings_of_an_earlier_build(bench, tmp_path):
    workspace = bench.jetson(tmp_path, "6.2")
    for context in (384, 512):
        bench.build(workspace, "engine-tensorrt-fp32", context=context).ok()
    assert told_to_tensorrt(workspace, "engine-tensorrt-fp32")["kept"] == "timings"
    assert_the_example_generates(workspace, "engine-tensorrt-fp32", "6.2")


@pytest.mark.parametrize(
    ("fault", "context", "phrases"),
    [
        ("out-of-memory", 300, ["killed, most likely for lack of memory", "lower options.engine.context"]),
        for_release("refuses", 302, ["TensorRT-LLM ended with status 1", "the stand-in refuses this checkpoint"]),
        for_release("forgets", 304, ["The gate's check `generation` failed"]),
    ],
)
def test_a_stand_in_that_fails_releases_nothing(bench, tmp_path, fault, context, phrases):
    workspace = bench.jetson(tmp_path, "6.2", fault=fault)
    bench.build(workspace, "engine-fp16", context=context).refused(*phrases)
    assert not workspace.result("engine-fp16").exists()


@pytest.mark.release
def test_a_stand_in_edgellm_refuses_an_older_tensorrt(bench, tmp_path):
    workspace = bench.jetson(tmp_path, "7.0", fault="old-tensorrt")
    bench.build(workspace, "engine-fp16", context=310).refused("needs TensorRT 10.16, and the image has 10.13")


@pytest.mark.parametrize("jetpack", ["6.2", for_release("7.2")])
def test_a_stand_in_engine_of_other_weights_fails_the_gate(bench, tmp_path, normalize, jetpack):
    other = miniatures.llama32()
    other.weights["model.layers.1.mlp.up_proj.weight"] *= -1
    workspace = bench.jetson(tmp_path, jetpack, normalize(other).convert("onnx-portable-fp32"))
    bench.build(workspace, "engine-fp16", context=306).refused("The gate's check `logits` failed")


@pytest.mark.release
def test_a_stand_in_build_is_refused_while_other_programs_hold_the_memory(bench, tmp_path):
    workspace = bench.jetson(tmp_path, "6.2")
    JETSONS["6.2"].save(tmp_path / "root", available_kb=500_000)
    bench.build(workspace, "engine-fp16", context=308).refused("This engine needs about 0.8 GB to run", "has 0.5 GB")


@pytest.mark.release
def test_a_handoff_is_finished_offline_in_another_cache_by_a_stand_in(bench, tmp_path):
    laptop = bench.workspace.elsewhere("laptop").with_environment(WEIGHTSMITH_SYSTEM_ROOT=tmp_path / "nothing")
    run = bench.build(laptop, "hf", device="orin-nano-8gb-jp6.2").ok()
    assert "results/m/engine-fp16  deferred" in run.output
    assert not laptop.result("engine-fp16").exists()
    assert not (laptop.folder / "weightsmith.lock.json").exists()
    online, offline = (
        line.partition("snakemake ")[2].partition("#")[0].split()
        for line in run.output.splitlines()
        if "uv run" in line
    )

    jetson = bench.jetson(tmp_path, "6.2").with_sif_files().with_own_code()
    jetson = replace(jetson, folder=jetson.project, cache=cache_with_images(tmp_path / "cache", ["packages"]))
    edit(jetson.project / "containers/images.yaml", "    - man\n", "    - man\n    - share/zoneinfo\n")
    jetson.run("cp", "-r", laptop.folder / "handoff", ".").ok()
    jetson.run(PROGRAMS / "snakemake", *online).ok()
    assert sorted(path.name.partition("-")[0] for path in jetson.cache.glob("images/*")) == ["convert", "vendor"]
    assert not list(jetson.cache.glob("store/*"))

    (jetson.cache / "packages").unlink()
    jetson = replace(jetson, prefix=("unshare", "--net", *["--map-root-user"] * bool(os.geteuid())))
    weights = jetson.folder / "handoff/m/trtllm-fp16/artifact/rank0.safetensors"
    weights.chmod(0o644)
    whole = weights.read_bytes()
    weights.write_bytes(whole[:-1] + b"x")
    jetson.run(PROGRAMS / "snakemake", *offline).refused("rank0.safetensors is not the file that was checked")
    weights.write_bytes(whole)
    assert jetson.run(PROGRAMS / "snakemake", *offline).ok().ran == ENGINE_STEPS

    record = jetson.record("engine-fp16")
    assert (record["passed"], record["level"]) == (True, "ran")
    assert {check["stage"] for check in record["checks"]} == {"normalize", "convert", "engine"}
    definition = jetson.record("engine-fp16", "provenance.json")["predicate"]["buildDefinition"]
    steps = {step["step"]: step for step in definition["internalParameters"]["steps"]}
    assert steps["targets.trtllm.convert"]["outputs"]["rank0.safetensors"] == sha256(weights)
    assert steps["targets.trtllm.convert"]["recipe"] != steps["evaluate.engine.judge"]["recipe"]
    assert steps["engines.trtllm"]["params"]["device"]["l4t"] == "36.4.3"
    locked = json.loads((jetson.folder / "weightsmith.lock.json").read_text())["images"]
    assert locked == {bench.image: f"sha256:{steps['engines.trtllm']['image']['sha256']}"}


def test_a_handoff_of_release_0_1_0_is_finished_by_a_stand_in(bench, tmp_path, normalize):
    release = unpack("0.1.0", tmp_path / "release")
    weights = normalize(release / "source").convert("trtllm-fp16") / "rank0.safetensors"
    weights.rename(release / "handoff/m/trtllm-fp16/artifact" / weights.name)
    jetson = bench.jetson(tmp_path, "6.2")
    config = {"handoff": release / "handoff", "models": {"m": {"options": {"engine": {"image": bench.image}}}}}
    jetson.snakemake(config, "--profile", jetson.project / "jetson").ok()
    record = jetson.record("engine-fp16")
    assert (record["passed"], record["level"]) == (True, "ran")
    assert [check["stage"] for check in record["checks"] if check["name"] == "max_kl"] == ["convert", "engine"]

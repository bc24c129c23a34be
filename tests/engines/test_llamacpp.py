"""The llama.cpp builder from end to end, with real programs, for the device `cpu`. One build serves all these tests."""

import base64
import getpass
import json
import os
import re
import shutil
import signal
import socket
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from support import ggufs
from support.recent import save_recent
from support.releases import gguf_as_released, unpack
from support.servers import chat, properties, served
from support.workspace import PROGRAMS, SHORT_EVAL, SMOLLM2, Workspace, cache_with_images, sha256
from weightsmith.host.gpu.tiny_model import write_tiny_model
from weightsmith.release.reproduce.rebuild_config import model_settings
from weightsmith.release.results.record import read_record

pytestmark = [pytest.mark.containers, pytest.mark.release]

ENGINE = "engine-llamacpp-q4_k_m"
ON_CPU = SHORT_EVAL | {"engine": {"device": "cpu"}}
QUESTION = "What is the capital of France?"


def hand_off(laptop, source, target, options=ON_CPU):
    return laptop.build(source, target, options=options, flags=["--profile", laptop.project / "jetson"]).ok()


@pytest.fixture(scope="module")
def laptop(tmp_path_factory):
    return Workspace.create(tmp_path_factory.mktemp("laptop")).with_common_store()


@pytest.fixture(scope="module")
def handed(laptop):
    return hand_off(laptop, SMOLLM2, ENGINE)


@pytest.fixture(scope="module")
def device(tmp_path_factory, laptop, handed):
    """Has followed the hand-off's README, in a clone with a cache of its own."""
    root = tmp_path_factory.mktemp("device")
    device = Workspace(root / "work", cache_with_images(root / "cache")).with_own_code()
    device = replace(device, folder=device.project)
    shutil.copytree(laptop.folder / "handoff", device.folder / "handoff")
    readme = (device.folder / "handoff/m/README.md").read_text()
    online, offline = (line.split() for line in re.findall(r"^uv run.* snakemake ([^#\n]+)", readme, re.MULTILINE))
    device.run(PROGRAMS / "snakemake", *online).ok()
    (device.cache / "packages").unlink()
    unplugged = device.after("unshare", "--net", *(["--map-root-user"] if os.geteuid() else []))
    assert unplugged.run(PROGRAMS / "snakemake", *offline).ok().ran == [
        f"{ENGINE} {step}" for step in ("build", "compile", "judge", "run")
    ]
    (device.cache / "packages").symlink_to((laptop.cache / "packages").resolve())
    return device


@pytest.fixture
def elsewhere(device, tmp_path):
    """Another working folder on the device."""
    return replace(device, folder=tmp_path)


def engine_checks(record):
    return {check["name"]: check["status"] for check in record["checks"] if check["stage"] == "engine"}


def test_a_handoff_explains_itself_and_is_hardly_larger_than_its_model(laptop, handed):
    folder = laptop.folder / "handoff/m"
    gate = json.loads((folder / "handoff.json").read_text())["evaluations"][ENGINE]
    plan = "llama.cpp will build it from gguf-q4_k_m, with a context of"
    assert re.search(rf"{ENGINE} +deferred +105.5 MB .* {gate['quality']['mean_kl']:.2g} ", handed.output)
    for text in (handed.output, (laptop.folder / "results/report.html").read_text()):
        assert re.search(rf"{plan} [\d,]+ tokens. It needs about 1.\d GB of the [\d.]+ GB usable on cpu", text)
    (row,) = json.loads((laptop.folder / "results/report.json").read_text())["handoffs"]
    assert (row["builder"], row["mean_kl"]) == ("llama.cpp", gate["quality"]["mean_kl"])
    assert f"weightsmith serve results/m/{ENGINE}" in (folder / "README.md").read_text()
    assert sum(path.stat().st_size for path in folder.rglob("*")) < 1.3 * gate["quality"]["size_bytes"]


def test_the_engine_is_judged_on_its_device(device):
    record = device.record(ENGINE)
    before = json.loads((device.folder / "handoff/m/handoff.json").read_text())["evaluations"][ENGINE]["quality"]
    assert (record["passed"], record["level"]) == (True, "ran")
    assert engine_checks(record) == dict.fromkeys(["finite logits", "logits", "logits with the cache"], "passed")
    # The hand-off's own figures are against all of the source's logits.
    assert record["quality"]["mean_kl"] == pytest.approx(before["mean_kl"], rel=0.1)
    assert record["quality"]["source_perplexity"] == pytest.approx(before["source_perplexity"], rel=1e-4)
    assert record["speed"]["tokens_per_second"] > 0
    assert record["speed"]["peak_memory_bytes"] > 105e6
    assert record["answers"] and all(answer["artifact"] and answer["source"] for answer in record["answers"])
    device.weightsmith("verify", device.result(ENGINE)).ok()


def test_a_handoff_of_release_0_2_0_is_finished_and_its_task_rows_go_no_further(elsewhere, tmp_path):
    release = unpack("0.2.0", tmp_path / "release")
    options = json.loads((release / "handoff/m/handoff.json").read_text())["options"]
    weights = gguf_as_released(release, replace(elsewhere, folder=release), "q4_0", options)
    shutil.copyfile(weights, release / "handoff/m/gguf-q4_0/artifact/model.gguf")
    elsewhere.snakemake({"handoff": release / "handoff"}, "--profile", elsewhere.project / "jetson").ok()
    record = elsewhere.record("engine-llamacpp-q4_0")
    assert (record["passed"], record["level"]) == (True, "ran") and record["tasks"]["regressions"]
    assert "patient" in (release / "handoff/m/handoff.json").read_text() and "patient" not in json.dumps(record)


def test_an_engine_is_measured_on_the_builtin_text_where_the_users_had_to_stay_behind(laptop, elsewhere, llama):
    own = laptop.elsewhere("private")
    (own.folder / "mine.txt").write_text("The ward's list of patients is kept at the desk. " * 8)
    hand_off(own, llama, ENGINE, ON_CPU | {"eval": SHORT_EVAL["eval"] | {"text": "mine.txt", "max_kl": 5}})
    elsewhere.snakemake({"handoff": own.folder / "handoff"}, "--profile", elsewhere.project / "jetson").ok()
    record = elsewhere.record(ENGINE)
    assert record["passed"] and "prose" in record["kl_by_kind"] and "built-in text" in " ".join(record["notes"])
    assert [check["stage"] for check in record["checks"] if check["name"] == "max_kl"] == ["convert"]
    assert (
        "text" not in model_settings(read_record(elsewhere.result(ENGINE)), [llama], evaluated=True)["options"]["eval"]
    )


def test_it_is_compiled_with_simd_kernels(device):
    log = (device.folder / f"logs/m/{ENGINE}/compile.log").read_text()
    assert re.search(r"Adding CPU backend variant ggml-cpu: .*(-mavx2|dotprod)", log)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_served_engine_answers_an_openai_client_and_leaves_no_process(device, stop):
    with served(device, device.result(ENGINE), stop=stop) as client:
        messages = [{"role": "user", "content": QUESTION}]
        answer = client.chat.completions.create(model="m", messages=messages, temperature=0, max_tokens=16)
        assert "Paris" in answer.choices[0].message.content
        context = device.record(ENGINE, "engine.json")["limits"]["context"]
        assert properties(client)["default_generation_settings"]["n_ctx"] == context


def test_the_cards_client_runs(device, capsys, monkeypatch):
    code = re.search(r"```python\n(.*?)```", (device.result(ENGINE) / "README.md").read_text(), re.DOTALL)[1]
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with served(device, device.result(ENGINE), "--", "--temp", "0", "--predict", "8") as client:
        exec(code.replace("http://127.0.0.1:8080/v1", str(client.base_url)), {})
    assert "Hello" in capsys.readouterr().out


def test_a_chat_remembers_its_turns_until_it_is_cleared(device):
    typed = "My name is Zebulon.\nWhat is my name?\n/clear\n\nWhat is my name?\n"
    said = chat(device, device.result(ENGINE), typed, "--", "--temp", "0", "--predict", "12").ok().output
    answers = [line for line in said.splitlines() if line and not line.startswith("[")]
    assert ["Zebulon" in answer for answer in answers[1:]] == [True, False], said


def picture():
    """A grey square, as a BMP file."""
    header = struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + 3 * 64 * 64, 54, 40, 64, 64, 1, 24)
    return "data:image/bmp;base64," + base64.b64encode(header + b"\x80" * 3 * 64 * 64).decode()


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    """A recurrent mixture of experts with a vision part, which no other builder takes."""
    return save_recent(tmp_path_factory.mktemp("seeing"), "qwen3_5_moe")["qwen3_5_moe"]


def test_a_foreign_model_with_vision_falls_back_to_the_same_build_and_is_served(elsewhere, seeing):
    run = elsewhere.build(seeing, "engine-int8", options=ON_CPU).ok()
    assert "engine-int8 compile" not in run.ran
    assert engine_checks(elsewhere.record("engine-int8"))["image embeddings"] == "passed"
    with served(elsewhere, elsewhere.result("engine-int8")) as client:
        text, image = {"type": "text", "text": "What?"}, {"type": "image_url", "image_url": {"url": picture()}}
        counts = [
            client.chat.completions.create(
                model="m", messages=[{"role": "user", "content": content}], max_tokens=1
            ).usage.prompt_tokens
            for content in ([text], [image, text])
        ]
    assert counts[1] > counts[0] + 2


def test_auto_is_fitted_to_the_device_that_it_is_built_for(elsewhere, tmp_path_factory):
    source = write_tiny_model(tmp_path_factory.mktemp("auto") / "tiny")
    options = ON_CPU | {"quantize": {"tokens": 1280}}
    elsewhere.build(source, "engine-llamacpp-auto", options=options).ok()
    statement = elsewhere.record("engine-llamacpp-auto", "provenance.json")
    assert statement["predicate"]["buildDefinition"]["externalParameters"]["options"]["quantize"]["fit"] == "cpu"
    assert elsewhere.record("engine-llamacpp-auto")["level"] == "ran"


def test_an_engine_that_computes_something_else_fails_the_gate(laptop, elsewhere, tmp_path_factory):
    """As a wrong kernel would: the file is changed after its expectation was computed."""
    second = laptop.elsewhere()
    hand_off(second, write_tiny_model(tmp_path_factory.mktemp("wrong") / "tiny"), "engine-llamacpp-f16")
    folder = Path(shutil.copytree(second.folder / "handoff/m", elsewhere.folder / "handoff/m"))
    path = folder / "gguf-f16/artifact/model.gguf"
    before, file = sha256(path), ggufs.Editable(path)
    file.tensors["blk.1.ffn_up.weight"] = np.negative(file.tensors["blk.1.ffn_up.weight"])
    path.unlink()
    file.save(path)
    (folder / "handoff.json").write_text((folder / "handoff.json").read_text().replace(before, sha256(path)))
    elsewhere.snakemake({"handoff": "handoff"}).refused("The gate's check `logits` failed")
    assert not elsewhere.result("engine-llamacpp-f16").exists()


def test_the_doctor_tries_the_builders_and_writes_a_report_that_names_nobody(elsewhere):
    run = elsewhere.weightsmith("doctor", "--engines").ok()
    (path,) = elsewhere.folder.iterdir()
    report = json.loads(text := path.read_text())
    assert path.name in run.output
    assert {target: each["works"] for target, each in report["engines"].items()} == {
        "engine-llamacpp-f16": True,
        ENGINE: True,
    }
    assert report["not_tried"]["trtllm"] == "TensorRT-LLM does not run on a CPU"
    for personal in (getpass.getuser(), socket.gethostname(), str(elsewhere.cache), str(Path.home())):
        assert not re.search(rf"\b{re.escape(personal)}\b", text)

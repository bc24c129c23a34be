"""Serving GGUF results, and all that is refused. tests/engines/ serves engines."""

import shutil
import socket
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

import httpx2
import pytest

from support import miniatures
from support.servers import chat, properties, served
from support.workspace import Workspace
from weightsmith.base.errors import UserError
from weightsmith.cli import serve
from weightsmith.evaluate.runtimes.llamacpp.serve import describe_gguf, with_clients
from weightsmith.evaluate.runtimes.serving import Serving
from weightsmith.model.gguf.header import read_header

pytestmark = pytest.mark.containers


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("serving")
    workspace = Workspace.create(root).with_common_store()
    model = miniatures.llama32()
    model.files["generation_config.json"] |= {"top_k": 5, "repetition_penalty": 1.3, "max_new_tokens": 9}
    model.files["generation_config.json"] |= {"typical_p": 0.5, "suppress_tokens": [769, 776, 777]}
    workspace.build(model.save(root / "llama"), "gguf-q8_0", "hf").ok()
    return workspace


def test_a_gguf_is_served_by_its_file_with_the_users_flags_and_to_no_foreign_page(built):
    with served(built.with_sif_files(), built.gguf("q8_0"), "--", "--seed", "7") as client:
        assert [model.id for model in client.models.list()] == ["m"]
        assert client.completions.create(model="m", prompt="Once", max_tokens=1).usage.completion_tokens == 1
        settings = properties(client)["default_generation_settings"]
        assert (settings["n_ctx"], settings["params"]["seed"]) == (4096, 7)
        wanted = {"temperature": 0.6, "top_k": 5, "top_p": 0.9, "min_p": 0, "repeat_penalty": 1.3, "typical_p": 0.5}
        assert {name: settings["params"][name] for name in wanted} == pytest.approx(wanted)
        assert settings["params"]["samplers"].index("temperature") < settings["params"]["samplers"].index("top_p")
        chatted = client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Hello"}])
        assert chatted.usage.completion_tokens == 9
        asked = httpx2.get(f"{client.base_url}models", headers={"Origin": "https://example.org"}, trust_env=False)
        assert asked.headers.get("access-control-allow-origin") not in ("*", "https://example.org")


def test_a_bare_gguf_answers_two_clients_at_once_each_with_the_banners_context(built, tmp_path):
    # Beside a result's own file, which must not be served in its place.
    folder, lines = shutil.copytree(built.result("gguf-q8_0"), tmp_path / "copy"), []
    file = shutil.copyfile(built.gguf("q8_0"), folder / "theirs.gguf")
    with served(built, file, "--", "-c", "2048", "--threads", "1", lines=lines) as client:
        settings = properties(client)
        assert (settings["default_generation_settings"]["n_ctx"], settings["total_slots"]) == (2048, 2)
        endless = {"model": "theirs", "prompt": "Once", "extra_body": {"ignore_eos": True, "n_predict": 2000}}
        with client.completions.create(**endless, stream=True) as first:
            next(iter(first))
            assert client.completions.create(model="theirs", prompt="Twice", max_tokens=1).choices
            slots = httpx2.get(str(client.base_url).replace("/v1/", "/slots"), trust_env=False).json()
            assert all("id_task" in slot for slot in slots)
    said = "".join(lines)
    assert "serving theirs at" in said and "a context of 2,048 tokens for each of 2 clients" in said
    assert "ignores tools" in said and "gate was skipped" not in said


@pytest.mark.parametrize(
    ("flags", "spare", "wanted"),
    [
        ([], 1 << 30, (4096, 2, [])),
        ([], 6 << 20, (4096, 1, [])),
        (["--ctx-size", "8192", "-ctk", "q8_0"], 1 << 30, (8192, 2, ["-ctk", "q8_0"])),
        (["-c", "0"], 100 << 20, (131072, 1, [])),
        (["-np", "4"], 0, (4096, 4, [])),
        (["-np", "4", "-c", "8192"], 0, (4096, 1, ["-np", "4", "-c", "8192"])),
    ],
)
def test_a_second_client_needs_the_memory_and_takes_nothing_of_the_first_ones_context(built, flags, spare, wanted):
    model = describe_gguf({"m.gguf": built.gguf("q8_0")}, None)
    serving = Serving(**asdict(model), name="m", host="", port=0, flags=flags)
    found = with_clients(serving, read_header(built.gguf("q8_0"))[0], spare)
    assert (found.context, found.batch, found.flags) == wanted


def test_a_chat_warns_of_a_skipped_gate_and_says_when_a_message_is_too_long(built):
    run = chat(built, built.result("gguf-q8_0"), "word " * 5000)
    run.refused("warning: The gate was skipped", "The server refuses that", "/clear")


def test_a_server_that_does_not_start_gives_its_reason(built):
    built.weightsmith("serve", built.result("gguf-q8_0"), "--port", "0", "--", "--no-such").refused("--no-such")


@pytest.fixture
def refuses(built, monkeypatch):
    """Calls the command in this process, since it starts nothing."""
    monkeypatch.chdir(built.folder)
    monkeypatch.setenv("WEIGHTSMITH_CACHE", str(built.cache))

    def call(phrase, result="results/m/gguf-q8_0", port=0, image=None):
        with pytest.raises(UserError) as refusal:
            serve.run(Namespace(result=Path(result), host="127.0.0.1", port=port, image=image))
        assert phrase in str(refusal.value)

    return call


def test_a_port_in_use_is_refused(refuses):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refuses(f"Can't listen on port {port}", port=port)


def test_what_cannot_be_served_is_refused(refuses):
    refuses("Only gguf-* and engine-* results can be served", "results/m/hf")
    refuses("Name a folder of results/<name>/<target>", "results/m")
    refuses("is no GGUF file", "config.json")
    refuses("Give one from 1 to 65535", port=70000)
    refuses("--image is for an engine", image="mine.sif")


def test_a_changed_file_is_not_served(built, refuses, tmp_path):
    copy = shutil.copytree(built.result("gguf-q8_0"), tmp_path / "copy", copy_function=shutil.copyfile)
    with (copy / "m-q8_0.gguf").open("ab") as file:
        file.write(b"\0")
    refuses("m-q8_0.gguf is missing, or not the file that was built", copy)

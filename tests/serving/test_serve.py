"""Serving GGUF results, and all that is refused. tests/engines/ serves engines."""

import shutil
import socket
from argparse import Namespace
from pathlib import Path

import httpx2
import pytest

from support import miniatures
from support.servers import chat, properties, served
from support.workspace import Workspace
from weightsmith.base.errors import UserError
from weightsmith.cli import serve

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
    refuses("Give one from 1 to 65535", port=70000)
    refuses("--image is for an engine", image="mine.sif")


def test_a_changed_file_is_not_served(built, refuses, tmp_path):
    copy = shutil.copytree(built.result("gguf-q8_0"), tmp_path / "copy", copy_function=shutil.copyfile)
    with (copy / "m-q8_0.gguf").open("ab") as file:
        file.write(b"\0")
    refuses("m-q8_0.gguf is missing, or not the file that was built", copy)

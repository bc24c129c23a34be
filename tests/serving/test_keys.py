"""A server's API key protects it, and shows nowhere."""

import sys

import openai
import pytest

from support import miniatures
from support.servers import chat, own_command_lines, served
from support.stand_in_image import STAND_INS
from support.workspace import NO_EVAL, Workspace
from weightsmith.base.errors import UserError
from weightsmith.evaluate.runtimes.serving import KEY_VARIABLE
from weightsmith.host.serving.keys import given_key, split_off_keys

KEY, OTHER_KEY = "quokka-$HOME-7", "wombat-8"
QUESTION = {"model": "m", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("keys")
    workspace = Workspace.create(root).with_common_store()
    workspace.build(miniatures.llama32().save(root / "llama"), "gguf-q8_0", options=NO_EVAL).ok()
    return workspace


@pytest.mark.parametrize("words", [["--api-key", "k"], ["--api-key=k"], ["--api_key", "k"], ["--api-k", "k"]])
def test_each_spelling_of_the_flag_is_taken_off(words):
    others = ["--api-prefix", "/x", "--api-key-file", "f"]
    assert split_off_keys([*others[:2], *words, *others[2:]]) == (others, ["k"])


@pytest.mark.parametrize("key", ["", ",", "a\nb", "a ", "clé"])
def test_a_key_that_would_protect_nothing_or_cannot_be_sent_is_refused(key, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, key)
    with pytest.raises(UserError, match="Give one of printable ASCII"):
        given_key()


@pytest.mark.containers
def test_the_keys_are_needed_and_are_on_no_command_line_and_in_no_file_or_output(built):
    flags, lines = ["--", "--api-key", KEY, f"--api-key={OTHER_KEY}"], []
    with served(built, built.gguf("q8_0"), *flags, lines=lines) as client:
        with pytest.raises(openai.AuthenticationError):
            client.chat.completions.create(**QUESTION)
        for key in (KEY, OTHER_KEY):
            assert client.with_options(api_key=key).chat.completions.create(**QUESTION).choices
        commands = list(own_command_lines())
        files = [path.read_text(errors="replace") for path in built.cache.glob("tmp/*/job/*") if path.is_file()]
    for program in ("weightsmith serve", "guard.py", "llama-server"):
        assert any(program in command for command in commands), commands
    assert any('"flags"' in text for text in files)
    assert not [text for text in (*commands, *files, *lines) if "quokka" in text or "wombat" in text]


@pytest.mark.containers
def test_chat_sends_the_key_that_its_server_asks_for(built):
    keyed = built.with_environment(**{KEY_VARIABLE: f"{KEY},{OTHER_KEY}"})
    assert "quokka" not in chat(keyed, built.gguf("q8_0"), "Hello", "--", "--n-predict", "2").ok().output


def test_an_mlc_from_before_keys_is_not_started_without_the_one_that_was_asked_for(workspace):
    script = (
        "import mlc_llm.interface.serve as old; old.serve = lambda host: None; "
        "from weightsmith.evaluate.runtimes.mlc.serve import run_mlc; run_mlc(['mlc_llm', 'serve'], 'k')"
    )
    run = workspace.with_environment(PYTHONPATH=STAND_INS).run(sys.executable, "-B", "-c", script)
    assert "too old to take an API key" in run.output

"""The program that gives the gate llama-server's prompts, against that server."""

import pytest

from support import ggufs, miniatures, oracles, tokenizers
from weightsmith.engines.llamacpp.layout import LLAMA_CPP
from weightsmith.evaluate.reference.probes import probe_chats
from weightsmith.host.images.llamacpp.source import source_folder

pytestmark = pytest.mark.containers

CHATS = probe_chats("tools think")
TURNS = "{% for m in messages %}<{{ m.role }}>{{ m.reasoning_content }}|{{ m.content }}{% endfor %}"
# Each shows a setting that the server chooses, or a way in which it fails.
TEMPLATES = {
    "plain": tokenizers.CHATML_TEMPLATE,
    "settings": "{{ bos_token }}{{ preserve_reasoning }} {{ enable_thinking }} {{ (tools or []) | tojson }}" + TURNS,
    "thinking": TURNS + "{% if add_generation_prompt %}<assistant><think>{{ '' if enable_thinking else '</think>' }}"
    "{% endif %}",
    "refusing": "{% if messages[0].role == 'system' %}{{ raise_exception('No.') }}{% endif %}" + TURNS,
    "unparsable": "{% for m in %}",
}


def compare(templates, normalize, folder):
    """Returns the prompts under each template, once both programs have given the same."""
    file = ggufs.Editable(normalize(miniatures.llama32()).gguf("q8_0"))
    paths = []
    for number, template in enumerate(templates.values()):
        file.keys["tokenizer.chat_template"] = template
        paths.append(file.save(folder / f"{number}.gguf"))
    answers = oracles.ask("server_prompts", image="llamacpp-server", files=paths, chats=CHATS)
    theirs, ours = (dict(zip(templates, side, strict=True)) for side in zip(*answers, strict=True))
    assert ours == theirs
    return ours


def test_it_gives_the_servers_prompts_ids_and_errors(normalize, tmp_path):
    prompts = compare(TEMPLATES, normalize, tmp_path)
    assert all(each["ids"] for name in ("plain", "settings", "thinking") for each in prompts[name])
    assert "weather" in prompts["settings"][3]["text"] and "Two and two." in prompts["settings"][4]["text"]
    assert all("does not start" in each["error"] for each in prompts["unparsable"])


@pytest.mark.release
def test_so_it_does_under_every_template_in_llama_cpps_source(normalize, tmp_path):
    paths = sorted((source_folder() / LLAMA_CPP / "models/templates").glob("*.jinja"))
    prompts = compare({path.stem: path.read_text() for path in paths}, normalize, tmp_path)
    assert sum("text" in each[0] for each in prompts.values()) > 50

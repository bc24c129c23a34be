import hashlib
import json

import pytest

from support import miniatures, oracles, tokenizers
from weightsmith.base.errors import UserError
from weightsmith.evaluate.formats.mlc.prompt import mlc_prompt
from weightsmith.evaluate.reference.probes import CHATS
from weightsmith.host.config.options import options_schema
from weightsmith.model.chat import render_chat
from weightsmith.model.native import read_checkpoint
from weightsmith.sources.meta.reader import LLAMA2_TEMPLATE
from weightsmith.targets.mlc.conversation import TEMPLATES, conversation

DEFAULT_SYSTEM = "{% if messages[0].role != 'system' %}<|im_start|>system\nBe kind.<|im_end|>\n{% endif %}"
MISTRAL = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }}[/INST]"
    "{% elif m.role == 'assistant' %}{% generation %} {{ m.content }}{% endgeneration %}{{ eos_token }}"
    "{% else %}{{ raise_exception('No system role') }}{% endif %}{% endfor %}"
)
SYSTEM_IN_THE_LAST_TURN = MISTRAL.replace("{{ raise_exception('No system role') }}", "").replace(
    "[INST] ", "[INST] {% if loop.last and messages[0].role == 'system' %}{{ messages[0].content }}: {% endif %}"
)
UNKNOWN = "{% for m in messages %}### {{ m.role }}: {{ m.content }}\n{% endfor %}### assistant:"


@pytest.fixture
def with_template(normalize):
    def read(make, template):
        model = make()
        model.files |= {"chat_template.jinja": template} if template else {}
        return read_checkpoint(normalize(model).folder)

    return read


@pytest.mark.parametrize(
    ("name", "make", "template", "equal_chats"),
    [
        ("llama-3_1", miniatures.llama32, None, [1]),
        ("phi-3", miniatures.phi3, None, [1]),
        ("chatml", lambda: miniatures.qwen(2), DEFAULT_SYSTEM + tokenizers.CHATML_TEMPLATE, [0, 1, 2]),
        ("llama-2", miniatures.llama2, LLAMA2_TEMPLATE, [1]),
        ("mistral_default", miniatures.llama2, MISTRAL, [0, 2]),
        ("mistral_default", miniatures.llama2, SYSTEM_IN_THE_LAST_TURN, [1]),
    ],
)
def test_the_template_is_chosen_by_what_the_models_own_renders(with_template, name, make, template, equal_chats):
    model = with_template(make, template)
    chosen, notes = conversation(model, None)
    assert (chosen["name"], chosen["stop_token_ids"], notes) == (name, list(model.stop_ids), [])
    for messages in (CHATS[number] for number in equal_chats):
        assert mlc_prompt(chosen, messages, model.tokenizer.tokens()) == render_chat(model.tokenizer, messages)


def test_where_none_fits_it_says_so_and_takes_the_option(with_template):
    model = with_template(miniatures.llama2, UNKNOWN)
    with pytest.raises(UserError, match=r"(?s)None of MLC's conversation templates fits.*options.mlc.conv_template"):
        conversation(model, None)
    chosen, (note,) = conversation(model, "chatml")
    assert (chosen["name"], chosen["stop_token_ids"]) == ("chatml", [2])
    assert "not taken from the model" in note
    options = options_schema()["properties"]
    assert options["mlc"]["properties"]["conv_template"]["enum"] == list(dict(TEMPLATES))


def test_a_base_model_continues_plain_text(with_template):
    model = with_template(miniatures.llama2, None)
    chosen, _ = conversation(model, None)
    assert mlc_prompt(chosen, CHATS[0], model.tokenizer.tokens()) == f"<s>{CHATS[0][0]['content']}"


@pytest.mark.parametrize("options", [{"context": 5000}, {"context": 512, "prefill_chunk": 513}])
def test_a_window_past_the_context_is_refused(normalize, options):
    with pytest.raises(UserError, match=f"options.mlc.{list(options)[-1]} is"):
        normalize(miniatures.llama2()).convert("mlc-q0f16", **options)


@pytest.mark.containers
def test_tvm_widens_the_bfloat16_on_disk_to_float32(normalize):
    model = miniatures.phi3()
    folder = normalize(model).convert("mlc-q4f32_1")
    index = json.loads((folder / "tensor-cache.json").read_text())
    names = [record["name"] for shard in index["records"] for record in shard["records"]]
    (loaded,) = oracles.ask("tvm_reader", oracles.TVM, folders=[(folder, names)])
    digest = hashlib.sha256(model.weights["model.norm.weight"].astype("f4")).hexdigest()[:16]
    assert loaded["transformer.norm.weight"] == ["float32", "256", digest]
    assert loaded["transformer.h.1.mixer.qkv_proj.q_scale"][:2] == ["float32", "512x8"]

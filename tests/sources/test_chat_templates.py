"""Stop ids and named templates, in normalize and in the gate's own look at the source."""

import json
import shutil

import pytest
from tokenizers import Tokenizer

from support import gate, miniatures, tokenizers
from weightsmith.model import chat
from weightsmith.model.gguf.file import read_gguf

MARKERS = [f"<|{name}|>" for name in ("start", "channel", "message", "end", "return", "call")]
START, _, _, END, RETURN, CALL = range(773, 779)
CHANNELS = (
    "{% for turn in messages %}<|start|>{{ turn.role }}{% if turn.role == 'assistant' %}<|channel|>final{% endif %}"
    "<|message|>{{ turn.content }}{% if loop.last and turn.role == 'assistant' %}<|return|>{% else %}<|end|>{% endif %}"
    "{% endfor %}{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)
TOOL_USE = "{{ tools | tojson }}{% for turn in messages %}{{ turn.content }}{% endfor %}"


def with_template(template, eos=RETURN):
    model, tokenizer = miniatures.qwen(3, eos_token_id=eos), Tokenizer.from_str(json.dumps(tokenizers.qwen()))
    tokenizer.add_special_tokens(MARKERS)
    model.files |= {"tokenizer.json": tokenizer.to_str(), "chat_template.jinja": template}
    model.files["tokenizer_config.json"]["eos_token"] = tokenizer.id_to_token(eos)
    del model.files["generation_config.json"]
    return model


def with_tool_use(model, folder):
    (model.save(folder) / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text(TOOL_USE)
    return folder


@pytest.mark.parametrize(
    ("template", "stops"),
    [
        (CHANNELS, [768, RETURN]),
        ("{% for m in messages %}{{ m.content }}</think><|call|>{% endfor %}", [768, CALL]),
        ("{% for m in messages %}{{ m.content }}{% if not loop.last %}<|end|>{% endif %}{% endfor %}", [768, END]),
        ("{% for m in messages %}{% for p in m.content %}{{ p.text }}{% endfor %}<|call|>{% endfor %}", [768, CALL]),
        ("{# <|im_end|> #}{% for m in messages %}{{ m.content }}\n{% endfor %}", 768),
    ],
)
def test_the_end_of_a_turn_is_what_follows_a_rendered_answer(normalize, template, stops):
    assert normalize(with_template(template, eos=768)).json()["eos_token_id"] == stops


def test_what_only_closes_the_reasoning_is_no_stop_id_even_by_way_of_a_gguf(normalize):
    checkpoint = normalize(with_template(CHANNELS))
    assert checkpoint.json()["eos_token_id"] == RETURN
    assert END not in normalize(checkpoint.gguf("f16")).json()["eos_token_id"]


def test_every_named_template_is_carried(normalize, tmp_path):
    checkpoint = normalize(with_tool_use(miniatures.qwen(3), tmp_path / "source"))
    named = {each["name"]: each["template"] for each in checkpoint.json("tokenizer_config.json")["chat_template"]}
    assert named == {"default": tokenizers.CHATML_TEMPLATE, "tool_use": TOOL_USE}
    assert read_gguf(checkpoint.gguf("f16")).metadata["tokenizer.chat_template.tool_use"] == TOOL_USE


@pytest.mark.parametrize("condition", ["true", "add_generation_prompt"])
def test_a_template_that_never_ends_is_refused(refused, monkeypatch, condition):
    monkeypatch.setattr(chat, "MOST_SECONDS", 0.3)
    loops = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    refused(with_template(f"{{% if {condition} %}}{loops}{{% endif %}}"), "still running", "chat_template.jinja")


@pytest.mark.containers
def test_the_gate_finds_stop_ids_and_templates_for_itself(normalize, tmp_path):
    source = with_tool_use(with_template(CHANNELS, eos=768), tmp_path / "source")
    checkpoint = normalize(source)
    (reference,) = gate.references([checkpoint])
    faults = {
        "": ("generation_config.json", {}),
        "The checkpoint stops at 776 (<|end|>)": ("generation_config.json", {"eos_token_id": [768, END, RETURN]}),
        "The source stops at 777 (<|return|>)": ("generation_config.json", {"eos_token_id": 768}),
        "`tool_use` template is missing": ("tokenizer_config.json", {"chat_template": CHANNELS}),
    }
    jobs = []
    for number, (name, changes) in enumerate(faults.values()):
        copy = shutil.copytree(checkpoint.folder, tmp_path / f"checkpoint-{number}")
        (copy / name).write_text(json.dumps(checkpoint.json(name) | changes))
        inputs = {"source": source, "checkpoint": copy}
        jobs.append(gate.lay_out(tmp_path / f"job-{number}", "evaluate.source.judge", **inputs))
    (artifact := tmp_path / "gguf").mkdir()
    checkpoint.gguf("f16").rename(artifact / "model.gguf")
    (known,) = gate.gguf_jobs([(artifact, checkpoint.folder, reference)])
    jobs.append(gate.lay_out(tmp_path / "judge", "evaluate.gguf.judge", **known))
    right, *wrong, in_llama_cpp = map(gate.verdict, gate.run_judges(jobs))
    for verdict in (right, in_llama_cpp):
        assert [check["status"] for check in verdict["checks"] if check["name"] == "stop ids"] == ["passed"]
    for phrase, verdict in zip(list(faults)[1:], wrong, strict=True):
        assert phrase in verdict

"""What a GGUF result tells Ollama, and what the file says of its origin."""

import json

import pytest

from conda_forge import running_ollama
from support import miniatures, oracles, tokenizers
from weightsmith.evaluate.reference.probes import CHATS
from weightsmith.model.gguf.header import read_header
from weightsmith.model.gguf.vocabulary import strips_spaces
from weightsmith.model.native import read_checkpoint
from weightsmith.release.publish.repository.ollama import ollama_files
from weightsmith.targets.gguf.modelfile import modelfile, ollama_remarks
from weightsmith.targets.gguf.options import GgufOptions, described
from weightsmith.targets.gguf.vocabulary import model_name

AWKWARD = 'Say """hi""" {x} \\n {{ "{{ .Prompt }}" }}\t\u00e9\U0001f642\nFROM /etc/hostname\n{{ "{" }}'


def chatml_printing(content, messages="messages"):
    plain = tokenizers.CHATML_TEMPLATE
    return plain.replace("m['content']", content).replace("m in messages", f"m in {messages}")


BEYOND_GO = {
    "only the last turn": "{{ messages[-1]['content'] }}<|im_end|>",
    "only recent turns": chatml_printing("m.content", "messages[-24:]"),
    "drops thoughts": chatml_printing("m.content.split('[/MUSE]')[-1]"),
    "keeps thoughts": chatml_printing("m.reasoning_content ~ m.content"),
    "switches thinking": tokenizers.CHATML_TEMPLATE + "{{ 'Done.' if enable_thinking is false else '' }}",
    "obeys a command": tokenizers.CHATML_TEMPLATE + "{{ 'Done.' if messages[-1].content.endswith('/fast') else '' }}",
    "moves the system message": chatml_printing(
        "(messages[0].content if loop.last and messages[0].role == 'system' else '') ~ m.content",
        "messages if m.role != 'system'",
    ),
    "numbers the turns": chatml_printing("loop.index ~ m.content"),
    "cuts long messages": chatml_printing("m.content[:3000]"),
    "escapes": chatml_printing("m.content | e"),
    "names the weekday": "{{ strftime_now('%A') }}" + tokenizers.CHATML_TEMPLATE,
    "tells the time": "{{ strftime_now('%H:%M') }}" + tokenizers.CHATML_TEMPLATE,
}


def qwen_with(template):
    model = miniatures.qwen(2)
    model.files["chat_template.jinja"] = template
    return model


def test_it_has_the_sources_stops_and_sampling_and_no_second_bos(normalize):
    text = modelfile(read_checkpoint(normalize(miniatures.llama32()).folder))
    assert "begin_of_text" not in text
    assert text.endswith(
        'PARAMETER stop "<|end_of_text|>"\nPARAMETER stop "<|eom_id|>"\nPARAMETER stop "<|eot_id|>"\n'
        "PARAMETER temperature 0.6\nPARAMETER top_k 50\nPARAMETER top_p 0.9\nPARAMETER min_p 0\n"
        "PARAMETER repeat_penalty 1\n"
    )


def test_a_greedy_source_stays_greedy_and_keeps_its_limits_also_on_the_hub(normalize):
    model = miniatures.qwen(2)
    stops = ["\nPARAMETER seed 1\n", " END ", 'a"\nFROM elsewhere']
    stated = {"do_sample": False, "temperature": 0.7, "repetition_penalty": 1.05, "max_new_tokens": 2_000_000}
    model.files["generation_config.json"] |= stated | {"stop_strings": stops}
    text = modelfile(read_checkpoint(normalize(model).folder))
    assert "FROM" not in text
    assert json.loads(ollama_files(text)["params"]) == {
        "stop": ["<|endoftext|>", "<|im_end|>", *stops[:2]],
        "temperature": 0,
        "repeat_penalty": 1.05,
        "num_predict": 2_000_000,
        "repeat_last_n": 32768,
    }


@pytest.mark.parametrize("template", BEYOND_GO.values(), ids=BEYOND_GO)
def test_a_template_that_go_cannot_follow_is_left_to_an_ollama_that_reads_jinja(normalize, template):
    model = read_checkpoint(normalize(qwen_with(template)).folder)
    text = modelfile(model)
    assert text.startswith("# Ollama 0.30.0 or later") and "\nREQUIRES 0.30.0\n" in text
    assert "TEMPLATE" not in text
    assert "Ollama 0.30.0 or later" in ollama_remarks(text)[0]


@pytest.mark.containers
def test_ollama_takes_any_text_in_a_template_as_text(warm, tmp_path):
    source = qwen_with(AWKWARD + tokenizers.CHATML_TEMPLATE).save(tmp_path / "source")
    warm.build(source, "gguf-f16").ok()
    wanted = oracles.ask("chat_prompts", folder=source, chats=CHATS)
    with running_ollama(tmp_path) as ollama:
        ollama.create("awkward", warm.result("gguf-f16"))
        for messages, prompt in zip(CHATS, wanted, strict=True):
            shown = ollama.ask("chat", model="awkward", messages=messages, _debug_render_only=True)
            assert shown["_debug_info"]["rendered_template"] == prompt["text"]


def test_the_source_describes_a_file_where_the_user_does_not():
    assert described(GgufOptions(license=""), ["org/Tuned", "org/Base"], "mit") == GgufOptions(
        name="Tuned", license="", base_model="org/Tuned"
    )
    assert described(GgufOptions(), [], None) == GgufOptions(name="", license="", base_model="")


@pytest.mark.parametrize("name", ["Phi-3-tuned", "my-PHI3", "phi3"])
def test_no_name_changes_how_llama_cpp_reads_a_text(normalize, name):
    assert not strips_spaces(model_name(name, read_checkpoint(normalize(miniatures.llama32()).folder).tokenizer), "")


@pytest.mark.containers
def test_the_description_is_recorded_and_does_not_depend_on_a_folder(warm, tmp_path):
    model = miniatures.llama32()
    model.files["README.md"] = "---\nlicense: mit\n---\n"
    warm.build_all({name: model.save(tmp_path / name) for name in ("one", "two")}, "gguf-q4_0").ok()
    assert warm.gguf("q4_0", "one").read_bytes() == warm.gguf("q4_0", "two").read_bytes()
    assert read_header(warm.gguf("q4_0", "one"))[0]["general.license"] == "mit"
    stated = warm.record("gguf-q4_0", "provenance.json", "one")["predicate"]["buildDefinition"]["externalParameters"]
    assert stated["options"]["gguf"] == {"base_model": "", "converter": "native", "license": "mit", "name": ""}
    assert (warm.result("gguf-q4_0", "two") / "Modelfile").read_text().startswith("FROM ./two-q4_0.gguf\nTEMPLATE")

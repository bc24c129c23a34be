"""What a GGUF result tells Ollama, and what the file says of its origin."""

import pytest

from support import miniatures, oracles, tokenizers
from support.ollama import running_ollama
from weightsmith.evaluate.reference.probes import CHATS
from weightsmith.model.checkpoint import read_checkpoint
from weightsmith.model.gguf.header import read_header
from weightsmith.model.gguf.vocabulary import strips_spaces
from weightsmith.targets.gguf.modelfile import modelfile
from weightsmith.targets.gguf.options import GgufOptions, described
from weightsmith.targets.gguf.vocabulary import model_name

AWKWARD = 'Say """hi""" {x} \\n {{ "{{ .Prompt }}" }}\t\u00e9\U0001f642\nFROM /etc/hostname\n{{ "{" }}'
LAST_TURN_ONLY = "{{ messages[-1]['content'] }}<|im_end|>"


def qwen_with(template):
    model = miniatures.qwen(2)
    model.files["chat_template.jinja"] = template
    return model


def test_it_has_the_sources_stops_and_sampling_and_no_second_bos(normalize):
    text = modelfile(read_checkpoint(normalize(miniatures.llama32()).folder))
    assert "begin_of_text" not in text
    assert text.endswith(
        'PARAMETER stop "<|end_of_text|>"\nPARAMETER stop "<|eom_id|>"\nPARAMETER stop "<|eot_id|>"\n'
        "PARAMETER temperature 0.6\nPARAMETER top_p 0.9\nPARAMETER repeat_penalty 1\n"
    )


def test_a_template_that_fixed_texts_cannot_give_is_left_out_with_a_remark(normalize):
    text = modelfile(read_checkpoint(normalize(qwen_with(LAST_TURN_ONLY)).folder))
    assert text.startswith("# ")
    assert "TEMPLATE" not in text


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

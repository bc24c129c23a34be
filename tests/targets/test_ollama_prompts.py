"""The prompts that the real Ollama makes from a Modelfile, beside those that transformers makes from the source."""

import json
from dataclasses import replace

import pytest

from conda_forge import running_ollama
from support import miniatures, oracles, tokenizers
from support.steps import Normalized
from support.workspace import USER_CACHE
from weightsmith.engines.llamacpp.layout import LLAMA_CPP
from weightsmith.host.images.llamacpp.source import source_folder
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.description import Description
from weightsmith.model.native import read_checkpoint
from weightsmith.release.publish.repository.ollama import ollama_files
from weightsmith.targets.gguf.modelfile import modelfile

pytestmark = pytest.mark.containers


def chat(*turns, **switches):
    """Each turn is a role's first letter and a text, or a whole message."""
    roles = {role[0]: role for role in ("system", "user", "assistant", "tool")}
    messages = [turn if isinstance(turn, dict) else {"role": roles[turn[0]], "content": turn[2:]} for turn in turns]
    return {"conversation": messages, **switches}


THOUGHT = {"role": "assistant", "content": "Oslo.", "thinking": "Norway.", "reasoning_content": "Norway."}
CHATS = [
    chat("u Hello"),
    chat("u Hello", enable_thinking=False),
    chat("u Hello", enable_thinking=True),
    chat("s Be brief.", "u Hello"),
    chat("s ", "u Hello"),
    chat("s Be brief. /no_think", "u Name a city.", "a Oslo.", "u Another? /think", "a Lima.", "u Thanks"),
    chat("u Name a city.", "a <think>\nNorway.\n</think>\n\nOslo.", "u Why?"),
    chat("u Name a city.", THOUGHT, "u Why?"),
    chat("s \n Be brief.\t\n", "u \u00a0 caf\u00e9 \u3000", "a \n\n\u00e0\u2003\u0085", "u  \n"),
    chat("u Name a city.", "a Oslo.", "s Answer in French.", "u Another?"),
    chat("s Be brief.", "a How can I help?", "u Name a city."),
    chat("u Name a city.", "a ", "u Well?"),
    chat("s Count.", *(turn for n in range(30) for turn in (f"u {n}", f"a {n + 1}")), 'u {{ .System }} "x"'),
]
TURN = "<|im_start|>{{ m.role }}\n{{ m.content | trim }}<|im_end|>\n"
OWN_TEMPLATES = {
    "dated": "{{ strftime_now('%d %b %Y, or %B %d, or %Y-%m-%d') }}\n" + tokenizers.CHATML_TEMPLATE,
    "trimmed": "{% for m in messages %}" + TURN + "{% endfor %}Answer:",
    "half trimmed": "{% for m in messages %}[{{ m.content.lstrip() if m.role == 'user' else m.content.rstrip() }}]"
    "{% endfor %}",
    "default system": "{% if messages[0].role != 'system' %}Be kind.{% endif %}" + tokenizers.CHATML_TEMPLATE,
    "no system": "{% for m in messages if m.role != 'system' %}" + TURN + "{% endfor %}Answer:",
}


class Bench:
    """One file in one Ollama, under any chat template."""

    def __init__(self, folder, ollama):
        source = Normalized(miniatures.qwen(2).save(folder / "source"), folder)
        self.folder, self.ollama, self.checkpoint = folder, ollama, source.folder
        self.file, self.model = source.gguf("f16"), read_checkpoint(source.folder)

    def modelfile(self, template, model_type=None):
        tokenizer = replace(self.model.tokenizer, chat_templates={"default": template})
        if model_type:
            tokenizer = replace(tokenizer, special={**tokenizer.special, "bos": "<bos>"})
            return modelfile(AnyModel(Description({"model_type": model_type}, 0, None), {}, tokenizer, (), {}))
        return modelfile(replace(self.model, tokenizer=tokenizer))

    def create(self, text):
        (self.folder / "Modelfile").write_text(f"FROM {self.file}\n{text}")
        self.ollama.create("tried", self.folder)

    def prompt(self, each):
        # Ollama takes `think: true` only where it can switch thinking.
        think = {"think": False} if each.get("enable_thinking") is False else {}
        return self.ollama.prompt("tried", each["conversation"], **think)

    def differences(self, templates):
        """The names of those templates that get a TEMPLATE, each with the prompts in which that differs."""
        texts = {name: self.modelfile(template) for name, template in templates.items()}
        written = {name: templates[name] for name, text in texts.items() if "\nTEMPLATE " in f"\n{text}"}
        assert all("\nREQUIRES 0.30.0\n" in texts[name] for name in texts.keys() - written.keys())
        found = {}
        for name, wanted in oracles.ask(
            "template_prompts", folder=self.checkpoint, templates=written, chats=CHATS
        ).items():
            assert wanted[0]
            self.create(texts[name])
            pairs = [(self.prompt(each), prompt) for each, prompt in zip(CHATS, wanted, strict=True) if prompt]
            found[name] = [pair for pair in pairs if pair[0] != pair[1]]
        return found


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ollama")
    with running_ollama(folder) as ollama:
        yield Bench(folder, ollama)


@pytest.fixture(scope="module")
def published():
    """The templates that llama.cpp's source has collected."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WEIGHTSMITH_CACHE", str(USER_CACHE))
        paths = (source_folder() / LLAMA_CPP / "models/templates").glob("*.jinja")
    return {path.stem: path.read_text(encoding="utf-8") for path in sorted(paths)}


def test_dates_spaces_and_default_messages_are_those_of_the_source(bench):
    assert bench.differences(OWN_TEMPLATES) == {name: [] for name in OWN_TEMPLATES}


def test_no_published_template_gets_a_go_template_that_differs(bench, published):
    found = bench.differences(published)
    assert {name: pairs for name, pairs in found.items() if pairs} == {}
    assert found.keys() >= {
        *("meta-llama-Llama-3.2-3B-Instruct", "Qwen-Qwen2.5-7B-Instruct"),
        *("google-gemma-2-2b-it", "microsoft-Phi-3.5-mini-instruct"),
    }


def test_a_tools_answer_is_printed_as_the_source_prints_it_or_else_refused(bench, published):
    messages = chat("u How warm?", "a Let me see.", "t 20", "t 21")
    bench.create(bench.modelfile(tokenizers.CHATML_TEMPLATE))
    assert bench.prompt(messages).endswith(
        "tool\n20<|im_end|>\n<|im_start|>tool\n21<|im_end|>\n<|im_start|>assistant\n"
    )
    bench.create(bench.modelfile(published["Qwen-Qwen2.5-7B-Instruct"]))
    assert "Tools need Ollama 0.30" in bench.prompt(messages)


@pytest.mark.parametrize(
    ("name", "model_type", "lines"),
    [
        ("NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "nemotron_h", "REQUIRES 0.32.9\nRENDERER nemotron-3-nano"),
        ("poolside-Laguna-XS.2", "laguna", "REQUIRES 0.32.2\nRENDERER laguna"),
        ("poolside-Laguna-S-2.1", "laguna", "REQUIRES 0.32.3\nRENDERER poolside-v1"),
    ],
)
def test_a_renderer_that_is_right_only_in_a_later_ollama_is_named_with_that(bench, published, name, model_type, lines):
    assert f"\n{lines}\n" in bench.modelfile(published[name], model_type)


def test_of_ollamas_own_renderers_the_one_with_the_sources_prompts_is_named(bench, published):
    """Ollama would choose between Gemma 4's two by the model's name and size."""
    name = "google-gemma-4-31B-it"
    text = bench.modelfile(published[name], "gemma4_text")
    assert "\nRENDERER gemma4-large\n" in text
    bench.create(text)
    turns = ("s Be brief.", "u Name a city.", "a Oslo.", "u Why?")
    chats = [chat(*turns[first:], enable_thinking=on, bos_token="<bos>") for first in (0, 1) for on in (True, False)]
    wanted = oracles.ask("template_prompts", folder=bench.checkpoint, templates={name: published[name]}, chats=chats)
    assert [bench.prompt(each) for each in chats] == wanted[name]


def test_a_forced_renderer_with_other_prompts_is_never_used(bench, published):
    bench.create(bench.modelfile(published["NVIDIA-Nemotron-Nano-v2"], "nemotron_h"))
    assert "Use llama-server to chat" in bench.prompt(CHATS[0])
    raw = bench.ollama.ask("generate", model="tried", prompt="Hello", raw=True, options={"num_predict": 1})
    assert raw["done"]


def test_a_repositorys_files_give_ollama_what_the_modelfile_does(bench, published):
    def shown():
        answer = bench.ollama.ask("show", model="tried")
        return answer["template"], sorted(answer["parameters"].splitlines())

    def create_as_the_hub_does(text):
        files = ollama_files(text)
        bench.create("")
        request = {"from": "tried", "template": files["template"], "parameters": json.loads(files["params"])}
        bench.ollama.ask("create", model="tried", **request)

    settings = {"stop_strings": ["\nPARAMETER seed 1\n", " END "], "max_new_tokens": 9, "presence_penalty": 1.5}
    text = modelfile(replace(bench.model, sampling=settings | {"typical_p": 0.5, "frequency_penalty": 0.1}))
    bench.create(text)
    wanted = shown()
    create_as_the_hub_does(text)
    assert shown() == wanted
    create_as_the_hub_does(bench.modelfile(published["Qwen-Qwen3-0.6B"]))
    assert "Use Ollama 0.30 or later" in bench.prompt(CHATS[0])

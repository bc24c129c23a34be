"""What Ollama must be told of a model: its chat template in Go's syntax, its stop tokens and its sampling.

Ollama reads no Jinja. So the template is rendered on marked chats, and the texts between the marks are kept.
"""

import re
from dataclasses import astuple, dataclass

from weightsmith.jsonfiles import Json
from weightsmith.model.chat import render_chat
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.tokenizer import Tokenizer

SYSTEM = "Keep quiet0"
TURNS = ("Question1", "Answer2", "Question3", "Answer4", "Question5")
PARAMETERS = {
    "temperature": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "repetition_penalty": "repeat_penalty",
}
# What both a Modelfile and a Go template leave as it is.
PLAIN = re.compile(r"[\n !#-z|~]*")
STOP = re.compile(r'[^\s"]+')
NO_TEMPLATE = "# The chat template changes earlier turns as a chat grows, so Ollama is left to choose one of its own.\n"


@dataclass(frozen=True)
class Seams:
    """The texts that a template puts around the messages."""

    opening: str
    """Where there is no system message. It may hold a default one."""
    before_system: str
    after_system: str
    after_question: str
    after_answer: str
    ending: str


def modelfile(model: AnyModel) -> str:
    """All but its FROM lines, which name the files in results/."""
    if model.embeds:
        return ""
    seams = find_seams(model.tokenizer)
    if seams:
        template = f'TEMPLATE """{_go_template(seams)}"""\n'
    else:
        template = NO_TEMPLATE if model.tokenizer.chat_templates else 'TEMPLATE """{{ .Prompt }}"""\n'
    tokens = model.tokenizer.tokens()
    stops = [f'PARAMETER stop "{tokens[id_]}"\n' for id_ in model.stop_ids if _is_stop_text(tokens[id_])]
    # Ollama's own default penalises repeats, which changes even a greedy answer.
    sampling = {"repetition_penalty": 1} | model.sampling
    settings = [
        f"PARAMETER {name} {int(sampling[key]) if key == 'top_k' else float(sampling[key]):g}\n"
        for key, name in PARAMETERS.items()
        if key in sampling
    ]
    return "".join([template, *stops, *settings])


def prompt_format(model: AnyModel) -> str | None:
    """For a card. A template may refuse the system message."""
    chat = [{"role": "system", "content": "{system}"}, {"role": "user", "content": "{prompt}"}]
    return None if model.embeds else render_chat(model.tokenizer, chat) or render_chat(model.tokenizer, chat[1:])


def _is_stop_text(token: str) -> bool:
    return token.isprintable() and bool(STOP.fullmatch(token))


def find_seams(tokenizer: Tokenizer) -> Seams | None:
    """None where no fixed texts give the template's prompts."""
    plain = _around(tokenizer, TURNS, system=False)
    if plain is None:
        return None
    # As is usual for a template that refuses a system message.
    with_system = _around(tokenizer, TURNS, system=True) or [plain[0], "\n\n", *plain[1:]]
    seams = Seams(plain[0], with_system[0], with_system[1], plain[1], plain[2], plain[-1])
    between = [seams.after_question, seams.after_answer] * 2
    is_regular = plain[1:-1] == between and with_system[2:] == plain[1:]
    return seams if is_regular and _around(tokenizer, TURNS[:1], system=False) == [plain[0], plain[-1]] else None


def _around(tokenizer: Tokenizer, turns: tuple[str, ...], *, system: bool) -> list[str] | None:
    messages: list[Json] = [{"role": "system", "content": SYSTEM}] if system else []
    messages += [{"role": "assistant" if n % 2 else "user", "content": text} for n, text in enumerate(turns)]
    marks = [message["content"] for message in messages]
    found = re.fullmatch(
        "(.*?)" + "".join(f"{mark}(.*?)" for mark in marks), render_chat(tokenizer, messages) or "", re.S
    )
    if not found:
        return None
    # Ollama puts these first by itself.
    added = "".join(tokenizer.tokens()[id_] for id_ in tokenizer.frame()[0])
    return [found[1].removeprefix(added), *found.groups()[1:]]


def _go_template(seams: Seams) -> str:
    opening, before_system, after_system, after_question, after_answer, ending = map(_literal, astuple(seams))
    return (
        "{{ if .System }}" + before_system + "{{ .System }}" + after_system + "{{ else }}" + opening + "{{ end }}"
        "{{ range $index, $_ := .Messages }}{{ $last := eq (len (slice $.Messages $index)) 1 }}"
        '{{ if eq .Role "user" }}{{ .Content }}{{ if $last }}' + ending + "{{ else }}" + after_question + "{{ end }}"
        '{{ else if eq .Role "assistant" }}{{ .Content }}{{ if not $last }}'
        + after_answer
        + "{{ end }}{{ end }}{{ end }}"
    )


def _literal(text: str) -> str:
    if PLAIN.fullmatch(text):
        return text
    escaped = "".join(each if PLAIN.fullmatch(each) and each not in "\n\\" else f"\\U{ord(each):08x}" for each in text)
    return f'{{{{ "{escaped}" }}}}'

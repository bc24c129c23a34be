"""What Ollama must be told of a model: how to make a chat's prompt, its stop tokens and its sampling.

Every Ollama takes a template in Go's syntax, which is written only where it gives the source's prompts. Otherwise
Ollama is left to the file's own Jinja, which it reads from 0.30 on.
"""

import re
from dataclasses import dataclass

from weightsmith.model.chat import render_chat
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.sampling import SETTINGS, runtime_sampling
from weightsmith.targets.gguf.chat_layout import find_layout
from weightsmith.targets.gguf.go_template import go_template
from weightsmith.targets.gguf.ollama_renderers import fitting_renderer, renderers_for
from weightsmith.targets.gguf.sampling import penalty_span

PARAMETERS = {
    "temperature": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "typical_p": "typical_p",
    "repetition_penalty": "repeat_penalty",
    "presence_penalty": "presence_penalty",
    "frequency_penalty": "frequency_penalty",
    "max_new_tokens": "num_predict",
}
READS_JINJA = "0.30.0"
NEEDS_JINJA = (
    f"Ollama {READS_JINJA} or later is needed, which reads the chat template in the GGUF. Ollama's own template "
    "language can't give the same prompts."
)
NO_RENDERER = (
    "Ollama forces a chat format of its own on this architecture, and has none that gives this model's prompts. "
    "So it refuses all but raw prompts. Use llama-server to chat."
)


@dataclass(frozen=True)
class Prompting:
    """How Ollama is to make a chat's prompt."""

    lines: str
    """Of the Modelfile."""
    remark: str = ""
    """What a user must know for it to work."""


def modelfile(model: AnyModel) -> str:
    """Returns Ollama's Modelfile without its FROM lines, which name the files in results/."""
    if model.embeds:
        return ""
    prompting, tokens = _prompting(model), model.tokenizer.tokens()
    comment = f"# {prompting.remark}\n" if prompting.remark else ""
    texts = dict.fromkeys([*(tokens[id_] for id_ in model.stop_ids), *model.sampling.get("stop_strings", ())])
    stops = [f'PARAMETER stop "{text}"\n' for text in texts if _fits_in_quotes(text)]
    return "".join([comment, prompting.lines, *stops, *_sampling_lines(model)])


def ollama_remarks(text: str) -> list[str]:
    """Returns for a card the comment that opens a Modelfile, which says which Ollama it needs unless any will do."""
    return re.findall(r"\A# (.+)", text)


def prompt_format(model: AnyModel) -> str | None:
    """Returns for a card a chat's prompt with placeholders, without the system message if the template refuses it."""
    chat = [{"role": "system", "content": "{system}"}, {"role": "user", "content": "{prompt}"}]
    return None if model.embeds else render_chat(model.tokenizer, chat) or render_chat(model.tokenizer, chat[1:])


def _prompting(model: AnyModel) -> Prompting:
    template = _template_line(model)
    renderers = renderers_for(model.spec.model_type)
    if not renderers:
        return Prompting(template) if template else Prompting(f"REQUIRES {READS_JINJA}\n", NEEDS_JINJA)
    # A template still serves those who pull the model from the Hub, which forces no renderer.
    if renderer := fitting_renderer(renderers, model.tokenizer):
        return Prompting(
            f"REQUIRES {renderer.since}\nRENDERER {renderer.name}\nPARSER {renderer.parser}\n{template}",
            f"Ollama {renderer.since} or later is needed, which makes the prompts with its `{renderer.name}` renderer.",
        )
    # No renderer has this name, so Ollama quotes it in an error where it would have made a wrong prompt.
    return Prompting(f'RENDERER "{NO_RENDERER}"\n{template}', NO_RENDERER)


def _template_line(model: AnyModel) -> str:
    """Empty where no template gives the source's prompts."""
    if not model.tokenizer.chat_templates:
        return 'TEMPLATE """{{ .Prompt }}"""\n'
    layout = find_layout(model.tokenizer)
    return f'TEMPLATE """{go_template(layout)}"""\n' if layout else ""


def _sampling_lines(model: AnyModel) -> list[str]:
    # Ollama's own default penalises repeats, which changes even a greedy answer.
    sampling = {"repetition_penalty": 1} | runtime_sampling(model.sampling)
    values = {
        name: str(sampling[key]) if SETTINGS[key].kind is int else f"{sampling[key]:g}"
        for key, name in PARAMETERS.items()
        if key in sampling
    }
    if span := penalty_span(model):
        values["repeat_last_n"] = str(span)
    return [f"PARAMETER {name} {value}\n" for name, value in values.items()]


def _fits_in_quotes(text: str) -> bool:
    """A Modelfile has no escapes, and drops what is not printable."""
    return bool(text) and '"' not in text and text.replace("\n", "").isprintable()

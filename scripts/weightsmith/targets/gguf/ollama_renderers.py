"""The chat formats that are built into Ollama, for the architectures on which `ollama create` forces one.

For those it uses neither a Modelfile's template nor the file's Jinja. A Modelfile can only choose among the renderers.
"""

from dataclasses import dataclass
from pathlib import Path

from weightsmith.model.chat import render_chat
from weightsmith.model.tables import lines_for
from weightsmith.model.tokenizer import Tokenizer

# Each with whether thinking is on.
SAMPLE_CHATS = (
    ([{"role": "user", "content": "U"}], True),
    ([{"role": role, "content": role[0].upper()} for role in ("system", "user", "assistant", "user")], False),
)


@dataclass(frozen=True)
class Renderer:
    name: str
    parser: str
    since: str
    """The first Ollama whose renderer gives these prompts."""
    prompts: tuple[str, str]
    """Of the sample chats."""


def renderers_for(model_type: str) -> tuple[Renderer, ...]:
    """Returns the renderers among which a Modelfile can choose, or none where Ollama forces none."""
    lines = lines_for(Path(__file__).with_suffix(".jsonl"), model_type)
    return tuple(Renderer(line["name"], line["parser"], line["since"], tuple(line["prompts"])) for line in lines)


def fitting_renderer(renderers: tuple[Renderer, ...], tokenizer: Tokenizer) -> Renderer | None:
    """Returns the one that gives the prompts of the tokenizer's chat template, if any does."""
    prompts = tuple(
        render_chat(tokenizer, messages, variables={"enable_thinking": thinks}) for messages, thinks in SAMPLE_CHATS
    )
    return next((renderer for renderer in renderers if renderer.prompts == prompts), None)

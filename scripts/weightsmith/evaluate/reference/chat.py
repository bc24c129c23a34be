"""Chat prompts as transformers renders them."""

from functools import partial
from types import SimpleNamespace
from typing import Any

from transformers.utils import chat_template_utils

from weightsmith.base.errors import TemplateRefusal
from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.reference.probes import probe_chats
from weightsmith.model.chat import in_bounded_time, in_either_form, refusal_of
from weightsmith.model.tokenizer import FIXED_DAY

# The clock of templates that print the date. transformers takes no other, and turns a function that is passed to text.
chat_template_utils.datetime = SimpleNamespace(now=lambda: FIXED_DAY)


def render(
    tokenizer: Any,
    messages: list[Json],
    tools: list[Json] | None = None,
    *,
    open_turn: bool = True,
    template: str | None = None,
) -> str | None:
    """Returns a chat's prompt, or None where there is no template or it refuses, as some do a system message."""
    try:
        return in_either_form(partial(_render, tokenizer, tools, open_turn=open_turn, template=template), messages)
    except TemplateRefusal as refusal:
        print(f"No prompt for a chat of {len(messages)} messages: {refusal}")
        return None


def render_users_chat(
    tokenizer: Any, messages: list[Json], tools: list[Json] | None = None, *, open_turn: bool
) -> str | None:
    """Returns a chat's prompt, or None without a template. A refusal is raised: the user can mend it."""
    if not tokenizer.chat_template:
        return None
    return in_either_form(partial(_render, tokenizer, tools, open_turn=open_turn, template=None), messages)


def probe_prompts(tokenizer: Any) -> list[Json]:
    """Returns the probes that this tokenizer's template takes, each with its `prompt`."""
    probes = probe_chats(str(tokenizer.chat_template))
    prompted = [each | {"prompt": render(tokenizer, each["messages"], each.get("tools"))} for each in probes]
    return [each for each in prompted if each["prompt"] is not None]


def _render(
    tokenizer: Any, tools: list[Json] | None, messages: list[Json], *, open_turn: bool, template: str | None
) -> str:
    with in_bounded_time(str(tokenizer.chat_template)):
        try:
            prompt: str = tokenizer.apply_chat_template(
                messages,
                tools=tools,
                chat_template=template,
                tokenize=False,
                add_generation_prompt=open_turn,
            )
        except Exception as error:
            raise refusal_of(error) from None
    return prompt

"""Renders a chat template in Jinja's sandbox, with the helpers that transformers gives it."""

import json
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import lru_cache, partial
from typing import NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from weightsmith.base.errors import TemplateRefusal, printable
from weightsmith.base.jsonfiles import Json
from weightsmith.base.timelimit import time_limit
from weightsmith.model.tokenizer import DEFAULT_TEMPLATE, FIXED_DAY, Tokenizer

# Marks what a trainer learns from, and prints nothing.
GENERATION_TAG = re.compile(r"(\{%-?\s*)(end)?generation(\s*-?%\})")
# A usual template takes a tenth of this to compile and render. A few real ones are over a hundred kilobytes long.
MOST_SECONDS, USUAL_CHARACTERS, MOST_FACTOR = 3, 20_000, 10
# Where a model has a template of this name, transformers takes it for a chat with tools.
TOOL_TEMPLATE = "tool_use"


def in_bounded_time(template: str) -> AbstractContextManager[None]:
    """Returns a context that refuses the template if it runs for longer than its length can justify."""
    seconds = MOST_SECONDS * min(1 + len(template) // USUAL_CHARACTERS, MOST_FACTOR)
    return time_limit(
        seconds,
        f"The chat template is still running after {seconds} seconds on a short chat, so it would hang any "
        "runtime. Correct or remove it, in chat_template.jinja or tokenizer_config.json.",
    )


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def render_chat(
    tokenizer: Tokenizer,
    messages: list[Json],
    *,
    open_turn: bool = True,
    name: str = DEFAULT_TEMPLATE,
    variables: Json | None = None,
) -> str | None:
    """Returns the prompt of a chat, or None where there is no template or it refuses this chat.

    `open_turn` starts the assistant's next turn. The template also sees `variables`, such as `enable_thinking`.
    """
    if name in tokenizer.chat_templates:
        with suppress(TemplateRefusal):
            return in_either_form(partial(_render, tokenizer, open_turn, name, variables or {}), messages)
    return None


def render_whole_chat(tokenizer: Tokenizer, messages: list[Json], tools: list[Json] | None = None) -> str | None:
    """Returns the text of a user's finished chat, or None without a template. Its refusal is raised."""
    name = TOOL_TEMPLATE if tools and TOOL_TEMPLATE in tokenizer.chat_templates else DEFAULT_TEMPLATE
    if name not in tokenizer.chat_templates:
        return None
    return in_either_form(partial(_render, tokenizer, False, name, {"tools": tools}), messages)


def in_either_form(render: Callable[[list[Json]], str], messages: list[Json]) -> str:
    """Renders messages as plain texts, or as lists of parts where only that prints them.

    Some vision models' templates take a message only as a list of parts, and print nothing of a plain text.
    """
    texts = [text for each in messages if isinstance(each.get("content"), str) and (text := each["content"].strip())]
    try:
        prompt = render(messages)
    except TemplateRefusal:
        if texts and (other := _in_parts(render, messages, texts[-1])):
            return other
        raise
    if not texts or any(text in prompt for text in texts):
        return prompt
    return _in_parts(render, messages, texts[-1]) or prompt


def _in_parts(render: Callable[[list[Json]], str], messages: list[Json], last_text: str) -> str | None:
    in_parts = [
        each | {"content": [{"type": "text", "text": each["content"]}]}
        if isinstance(each.get("content"), str)
        else each
        for each in messages
    ]
    with suppress(TemplateRefusal):
        prompt = render(in_parts)
        # A template for plain texts would print the list itself.
        if last_text in prompt and "'type': 'text'" not in prompt:
            return prompt
    return None


def refusal_of(error: Exception) -> TemplateRefusal:
    """Turns any error of a template into a refusal. A template is a program, and can raise anything."""
    return TemplateRefusal(f"{printable(error):.200}")


@lru_cache(maxsize=4)
def compiled_template(text: str) -> Template:
    """Compiles a template in the sandbox.

    Call it in bounded time, since Jinja works out constants while it compiles.
    """
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    plain = GENERATION_TAG.sub(lambda tag: f"{tag[1]}{'endif' if tag[2] else 'if true'}{tag[3]}", text)
    return environment.from_string(plain)


def _render(tokenizer: Tokenizer, open_turn: bool, name: str, variables: Json, messages: list[Json]) -> str:
    given = {f"{role}_token": token for role, token in tokenizer.special.items()}
    helpers = {
        "raise_exception": _raise_exception,
        "strftime_now": FIXED_DAY.strftime,
        "tools": None,
        "documents": None,
    }
    with in_bounded_time(tokenizer.chat_templates[name]):
        try:
            template = compiled_template(tokenizer.chat_templates[name])
            return template.render(messages=messages, add_generation_prompt=open_turn, **(given | helpers | variables))
        except Exception as error:
            raise refusal_of(error) from None

"""Renders a chat template in Jinja's sandbox, with the helpers that transformers gives it."""

import json
import re
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from weightsmith.errors import UserError
from weightsmith.jsonfiles import Json
from weightsmith.model.tokenizer import DEFAULT_TEMPLATE, FIXED_DAY, Tokenizer

# Marks what a trainer learns from, and prints nothing.
GENERATION_TAG = re.compile(r"(\{%-?\s*)(end)?generation(\s*-?%\})")
# The longest real templates take a tenth of this to compile and render.
MOST_SECONDS = 3


class _Overtime(BaseException):
    """No `Exception`, which Jinja and the callers take for a fault of the template."""


def _give_up(*_: object) -> NoReturn:
    raise _Overtime


@contextmanager
def in_bounded_time() -> Iterator[None]:
    """By the processor's time, so that a busy machine refuses nothing."""
    before = signal.signal(signal.SIGPROF, _give_up)
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        yield
    except _Overtime:
        raise UserError(
            f"The chat template is still running after {MOST_SECONDS} seconds on a short chat, so it would hang any "
            "runtime. Correct or remove it, in chat_template.jinja or tokenizer_config.json."
        ) from None
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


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
    """The prompt of a chat. None where there is no template, or it refuses this chat.

    `open_turn` starts the assistant's next turn. The template also sees `variables`, such as `enable_thinking`.
    """
    render = partial(_render, tokenizer, open_turn=open_turn, name=name, variables=variables or {})
    return in_either_form(render, messages)


def in_either_form(render: Callable[[list[Json]], str | None], messages: list[Json]) -> str | None:
    """Some vision models' templates take a message only as a list of parts, and print nothing of a plain text."""
    prompt = render(messages)
    texts = [each["content"].strip() for each in messages if isinstance(each.get("content"), str)]
    if not texts or any(text in (prompt or "") for text in texts):
        return prompt
    in_parts = [
        each | {"content": [{"type": "text", "text": each["content"]}]}
        if isinstance(each.get("content"), str)
        else each
        for each in messages
    ]
    other = render(in_parts)
    # A template for plain texts would print the list itself.
    return other if other and texts[-1] in other and "'type': 'text'" not in other else prompt


@lru_cache(maxsize=4)
def compiled_template(text: str) -> Template:
    """Call it in bounded time, since Jinja works out constants while it compiles."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    plain = GENERATION_TAG.sub(lambda tag: f"{tag[1]}{'endif' if tag[2] else 'if true'}{tag[3]}", text)
    return environment.from_string(plain)


def _render(tokenizer: Tokenizer, messages: list[Json], *, open_turn: bool, name: str, variables: Json) -> str | None:
    given = {f"{role}_token": token for role, token in tokenizer.special.items()}
    helpers = {
        "raise_exception": _raise_exception,
        "strftime_now": FIXED_DAY.strftime,
        "tools": None,
        "documents": None,
    }
    with in_bounded_time():
        try:
            template = compiled_template(tokenizer.chat_templates[name])
            return template.render(messages=messages, add_generation_prompt=open_turn, **(given | helpers | variables))
        # A template is a program, and can raise anything.
        except Exception:
            return None

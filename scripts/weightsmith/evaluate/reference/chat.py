"""Chat prompts as transformers renders them."""

from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from weightsmith.jsonfiles import Json
from weightsmith.model.chat import in_bounded_time
from weightsmith.model.tokenizer import FIXED_DAY

CLOCK = "transformers.utils.chat_template_utils.datetime"


def render(tokenizer: Any, messages: list[Json], *, open_turn: bool = True, template: str | None = None) -> str | None:
    """None where there is no template, or where it refuses this chat, as some do a system message."""
    with patch(CLOCK, SimpleNamespace(now=lambda: FIXED_DAY)), in_bounded_time():
        try:
            prompt: str = tokenizer.apply_chat_template(
                messages, chat_template=template, tokenize=False, add_generation_prompt=open_turn
            )
        # A template is a program, and can raise anything.
        except Exception as error:
            print(f"No prompt for a chat of {len(messages)} messages: {error}")
            return None
    return prompt

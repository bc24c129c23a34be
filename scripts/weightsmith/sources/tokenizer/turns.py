"""The token with which a chat template ends the assistant's turn, read from a rendered chat."""

import re

from weightsmith.base.jsonfiles import Json
from weightsmith.model.chat import render_chat
from weightsmith.model.tokenizer import Tokenizer

QUESTION = {"role": "user", "content": "Is it raining"}
ANSWER = {"role": "assistant", "content": "Not yet"}
CHATS: list[list[Json]] = [[QUESTION, ANSWER], [QUESTION, ANSWER, QUESTION]]
MARKER = re.compile(r"\s*(<[^<>\s]+>)")


def turn_ends(tokenizer: Tokenizer) -> list[str]:
    """Of all its templates. One that leaves the last turn open, to be continued, shows it in an earlier turn."""
    ends = []
    for name in tokenizer.chat_templates:
        # As a runtime first renders it, so that one that never ends is refused before any other work.
        render_chat(tokenizer, [{"role": "system", "content": "Be brief"}, QUESTION], name=name)
        ends.append(next(filter(None, (_end_in(tokenizer, name, messages) for messages in CHATS)), None))
    return [end for end in dict.fromkeys(ends) if end]


def _end_in(tokenizer: Tokenizer, name: str, messages: list[Json]) -> str | None:
    text = render_chat(tokenizer, messages, open_turn=False, name=name) or ""
    closing = text.partition(ANSWER["content"])[2].partition(QUESTION["content"])[0]
    opener = None if tokenizer.special.get("bos") == tokenizer.special.get("eos") else tokenizer.special.get("bos")
    found = [token for token in tokenizer.added().values() if token["content"] in closing]
    # A fine-tune may close its answer with a tag of its own, before the special token that ends the turn.
    special = [token["content"] for token in found if token["special"] and token["content"] != opener]
    if special := list(filter(str.strip, special)):
        return str(min(special, key=lambda token: (closing.index(token), -len(token))))
    marker = MARKER.match(closing)
    return marker[1] if marker and marker[1] != opener and tokenizer.id_of(marker[1]) is not None else None

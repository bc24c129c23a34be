"""The text that models are compared on: the user's own, or text.jsonl beside this module."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from weightsmith.errors import UserError
from weightsmith.jsonfiles import Json, parse_json
from weightsmith.textfiles import read_text

DEFAULT_TEXT = Path(__file__).with_suffix(".jsonl")
OPTION = "options.eval.text"


def documents(path: Path, render_chat: Callable[[list[Json]], str]) -> Iterator[str]:
    content = read_text(path, OPTION)
    if path.suffix != ".jsonl":
        yield content
        return
    # Not splitlines, which also splits at characters that JSON allows inside a string.
    for number, line in enumerate(content.split("\n"), 1):
        if not line.strip():
            continue
        place = f"{OPTION}, line {number}"
        entry = parse_json(line.encode(), place)
        if isinstance(entry.get("text"), str):
            yield entry["text"]
        elif _is_chat(entry.get("messages")):
            yield render_chat(entry["messages"])
        else:
            raise UserError(
                f'{place}: write {{"text": "..."}} or {{"messages": [{{"role": "user", "content": "..."}}]}}.'
            )


def _is_chat(messages: Any) -> bool:
    def is_message(item: Any) -> bool:
        return isinstance(item, dict) and all(isinstance(item.get(key), str) for key in ("role", "content"))

    return isinstance(messages, list) and bool(messages) and all(map(is_message, messages))

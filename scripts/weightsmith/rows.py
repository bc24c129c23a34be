"""A user's texts and chats, in the shapes that data sets are saved in."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from weightsmith.errors import UserError
from weightsmith.jsonfiles import Json, parse_json
from weightsmith.textfiles import read_text

ROW_SUFFIXES = (".jsonl", ".ndjson", ".json")
ROLES = {"human": "user", "gpt": "assistant", "bot": "assistant", "model": "assistant", "chatgpt": "assistant"}
SHAPES = (
    'write {"text": "..."} or {"messages": [{"role": "user", "content": "..."}]}. ShareGPT\'s `conversations`, '
    "Alpaca's `instruction` and `output`, and `prompt` with `completion` are read too."
)

RenderChat = Callable[[list[Json]], str | None]
"""Gives None where the model has no template for this chat."""


def documents(path: Path, option: str, render_chat: RenderChat) -> Iterator[str]:
    for document, _ in texts_and_chats(path, option):
        yield document if isinstance(document, str) else chat_as_text(document, render_chat)


def texts_and_chats(path: Path, option: str) -> Iterator[tuple[str | list[Json], Any]]:
    """Each with the row that it comes from."""
    content = read_text(path, option)
    if path.suffix not in ROW_SUFFIXES:
        yield content, None
        return
    for place, row in json_rows(content, option):
        if (document := _document(row)) is None:
            raise UserError(f"{place}: {SHAPES}")
        yield document, row


def chat_as_text(messages: list[Json], render_chat: RenderChat) -> str:
    return render_chat(messages) or "\n\n".join(f"{turn['role']}: {turn['content']}" for turn in messages)


def json_rows(content: str, option: str) -> Iterator[tuple[str, Any]]:
    """One array of rows, or rows one after another. Either is saved under any of the suffixes."""
    decoder, position, line = json.JSONDecoder(), 0, 1
    while (start := json.decoder.WHITESPACE.match(content, position).end()) < len(content):  # type: ignore[attr-defined]
        line += content.count("\n", position, start)
        place = f"{option}, line {line}"
        try:
            position = decoder.raw_decode(content, start)[1]
        except (ValueError, RecursionError) as error:
            raise UserError(f"{place}: not valid JSON ({error}). Correct it, or save plain text as .txt.") from None
        line += content.count("\n", start, position)
        # For the limits and checks that all JSON gets.
        value = parse_json(f'{{"rows": {content[start:position]}}}'.encode(), place)["rows"]
        if isinstance(value, list) and not read_chat(value):
            yield from ((f"{option}, row {number}", row) for number, row in enumerate(value, 1))
        else:
            yield place, value


def _document(row: Any) -> str | list[Json] | None:
    if not isinstance(row, dict):
        return row if isinstance(row, str) else read_chat(row)
    if isinstance(text := row.get("text"), str):
        return text
    for key in ("messages", "conversations", "conversation"):
        if key in row:
            return read_chat(row[key])
    if isinstance(row.get("prompt"), list) and isinstance(row.get("completion"), list):
        return read_chat(row["prompt"] + row["completion"])
    texts = {key: value for key, value in row.items() if isinstance(value, str)}
    if "prompt" in texts and "completion" in texts:
        return texts["prompt"] + texts["completion"]
    if "instruction" in texts and "output" in texts:
        question = "\n\n".join(filter(None, (texts["instruction"], texts.get("input"))))
        turns = {"system": texts.get("system"), "user": question, "assistant": texts["output"]}
        return [{"role": role, "content": content} for role, content in turns.items() if content]
    return None


def read_chat(turns: Any) -> list[Json] | None:
    messages = [_message(turn) for turn in turns] if isinstance(turns, list) else []
    return [message for message in messages if message] if messages and all(messages) else None


def _message(turn: Any) -> Json | None:
    if not isinstance(turn, dict):
        return None
    if isinstance(turn.get("from"), str):
        turn = {"role": ROLES.get(turn["from"], turn["from"]), "content": turn.get("value")}
    content = turn.get("content")
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        content = "".join(str(part.get("text") or "") for part in content)
    if content is None and turn.get("tool_calls"):
        content = ""
    return {**turn, "content": content} if isinstance(turn.get("role"), str) and isinstance(content, str) else None

"""A user's texts and chats, in the shapes that data sets are saved in."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from weightsmith.base.errors import TemplateRefusal, UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.base.rowfiles import CSV_SUFFIXES, JSON_SUFFIXES, read_rows, unpacked
from weightsmith.base.textfiles import read_text

CHAT_KEYS = ("messages", "conversations", "conversation")
ROLES = {
    "human": "user",
    **dict.fromkeys(("gpt", "bot", "model", "chatgpt"), "assistant"),
    **dict.fromkeys(("observation", "function", "function_response"), "tool"),
}
SHAPES = (
    'write {"text": "..."} or {"messages": [{"role": "user", "content": "..."}]}, or name a column `text`. '
    "ShareGPT's `conversations`, Alpaca's `instruction` and `output`, and `prompt` with `completion` are read too."
)

RenderChat = Callable[..., str | None]
"""Takes the messages, and `tools` where there are any. Gives None where the model has no chat template."""


@dataclass(frozen=True)
class Chat:
    place: str
    messages: list[Json]
    tools: list[Json] | None = None

    def rendered(self, render: RenderChat) -> str | None:
        """Renders the chat with the model's template, or returns None if it has none.

        A template's refusal is raised with the chat's place.
        """
        tools = {"tools": self.tools} if self.tools else {}
        try:
            return render(self.messages, **tools)
        except TemplateRefusal as refusal:
            # DeepSeek's templates take a call's arguments only as a text.
            if (spelled := list(map(_with_arguments_as_text, self.messages))) != self.messages:
                with suppress(TemplateRefusal):
                    return render(spelled, **tools)
            raise TemplateRefusal(
                f"{self.place}: the model's chat template refuses this chat ({refusal}). Correct or remove the row."
            ) from None

    def as_text(self, render: RenderChat) -> str:
        """Renders the chat as one text. For a model without a template, each turn follows the name of its role."""
        if text := self.rendered(render):
            return text
        tools = [f"tools: {_json(self.tools)}"] if self.tools else []
        turns = [
            f"{turn['role']}: {turn['content']}{_json(turn['tool_calls']) if turn.get('tool_calls') else ''}"
            for turn in self.messages
        ]
        return "\n\n".join(tools + turns)

    def loses_tools_in(self, render: RenderChat) -> bool:
        """Tells whether the chat has tools or calls of which the template prints nothing."""
        turns = [{key: value for key, value in turn.items() if key != "tool_calls"} for turn in self.messages]
        bare = replace(self, messages=turns, tools=None)
        with suppress(TemplateRefusal):
            return bare != self and bare.as_text(render) == self.as_text(render)
        return False


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _with_arguments_as_text(turn: Json) -> Json:
    calls = [
        call | {"function": call["function"] | {"arguments": _json(call["function"]["arguments"])}}
        for call in turn.get("tool_calls") or ()
    ]
    return turn | {"tool_calls": calls} if calls else turn


def documents(path: Path, option: str, render: RenderChat) -> Iterator[str]:
    """Yields each text of a user's file, with its chats rendered as the model sees them."""
    for document, _ in texts_and_chats(path, option):
        yield document if isinstance(document, str) else document.as_text(render)


def texts_and_chats(path: Path, option: str) -> Iterator[tuple[str | Chat, Any]]:
    """Yields each text or chat of a user's file, with the row that it comes from."""
    if path.suffix not in (*JSON_SUFFIXES, *CSV_SUFFIXES):
        yield read_text(path, option), None
        return
    for place, row in read_rows(path, option):
        if (document := _document(place, row)) is None:
            raise UserError(f"{place}: {SHAPES}")
        yield document, row


def _document(place: str, row: Any) -> str | Chat | None:
    if not isinstance(row, dict):
        return row if isinstance(row, str) else read_chat(place, row, {})
    if isinstance(text := row.get("text"), str):
        return text
    for key in CHAT_KEYS:
        if row.get(key) is not None:
            return read_chat(place, row[key], row)
    prompt, completion = unpacked(row.get("prompt")), unpacked(row.get("completion"))
    if (
        isinstance(prompt, list)
        and isinstance(completion, list)
        and (chat := read_chat(place, prompt + completion, row))
    ):
        return chat
    texts = {key: value for key, value in row.items() if isinstance(value, str)}
    if "prompt" in texts and "completion" in texts:
        return texts["prompt"] + texts["completion"]
    if "instruction" in texts and "output" in texts:
        question = "\n\n".join(filter(None, (texts["instruction"], texts.get("input"))))
        turns = {"user": question, "assistant": texts["output"]}
        return read_chat(place, [{"role": role, "content": text} for role, text in turns.items() if text], row)
    return None


def read_chat(place: str, turns: Any, row: Json) -> Chat | None:
    """Reads turns into transformers' form, with their row's `system` and `tools`. None where they are no chat."""
    turns = unpacked(turns)
    found = [_message(turn) for turn in turns] if isinstance(turns, list) else []
    messages = [message for message in found if message]
    if not messages or len(messages) < len(found):
        return None
    if isinstance(system := row.get("system"), str) and system.strip():
        if messages[0]["role"] != "system":
            messages.insert(0, {"role": "system", "content": system})
        elif messages[0]["content"] != system:
            raise UserError(f"{place}: its `system` differs from the system message of its chat. Keep one of them.")
    tools = unpacked(row.get("tools") or row.get("functions")) or None
    if tools is not None and not (isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)):
        raise UserError(f"{place}: write `tools` as a list of tool definitions.")
    return Chat(place, messages, tools)


def _message(turn: Any) -> Json | None:
    if not isinstance(turn, dict):
        return None
    if isinstance(turn.get("from"), str):
        turn = {"role": turn["from"], "content": turn.get("value")}
    if turn.get("role") == "function_call":
        turn = {"role": "assistant", "tool_calls": turn.get("content")}
    # A template asks whether a key is there, and OpenAI's clients write null for what a message lacks.
    message = {key: value for key, value in turn.items() if value is not None}
    if given := message.pop("tool_calls", None) or message.pop("function_call", None):
        if not (calls := read_calls(given)):
            return None
        message = {"content": ""} | message | {"tool_calls": calls}
    role, content = message.get("role"), message.get("content")
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        content = "".join(str(part.get("text") or "") for part in content)
    if not isinstance(role, str) or not isinstance(content, str):
        return None
    return message | {"role": ROLES.get(role, role), "content": content}


def read_calls(given: Any) -> list[Json]:
    """Reads tool calls into transformers' form, with arguments as an object. Empty if any is not a call."""
    given, calls = unpacked(given), []
    for call in given if isinstance(given, list) else [given]:
        if not isinstance(call, dict):
            return []
        call = call if isinstance(call.get("function"), dict) else {"type": "function", "function": call}
        function = call["function"]
        arguments = unpacked(function.get("arguments", function.get("parameters")) or {})
        if not isinstance(function.get("name"), str) or not isinstance(arguments, dict):
            return []
        calls.append(call | {"function": {"name": function["name"], "arguments": arguments}})
    return calls

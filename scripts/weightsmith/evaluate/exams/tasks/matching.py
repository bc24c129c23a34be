"""Whether an answer is what a task expects."""

import ast
import json
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from weightsmith.jsonfiles import Json

THOUGHTS = re.compile(r"\A.*(</think>|\[/THINK\]|<\|channel\|>final<\|message\|>)|\A\s*<think>.*", re.DOTALL)
TAGGED_CALL = re.compile(r"<function=([^>]+)>(.*?)</function>", re.DOTALL)
TAGGED_ARGUMENT = re.compile(r"<parameter=([^>]+)>\s*(.*?)\s*</parameter>", re.DOTALL)


def without_thoughts(answer: str) -> str:
    """A model may name the right answer while it thinks, and then give another."""
    return THOUGHTS.sub("", answer).strip()


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _json_values(text: str) -> Iterator[Any]:
    """The objects and arrays that stand in a text, less those inside them."""
    end = 0
    for opening in re.finditer(r"[\[{]", text):
        if opening.start() >= end:
            with suppress(ValueError, RecursionError):
                value, end = json.JSONDecoder().raw_decode(text, opening.start())
                yield value


def _same(first: Any, second: Any) -> bool:
    """As `==`, but true is not 1."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_same(first[key], second[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_same, first, second))
    return bool(first == second) and isinstance(first, bool) == isinstance(second, bool)


def as_call(value: Any) -> Json | None:
    """A tool call in any of its usual JSON shapes, as `name` and `arguments`."""
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = value["function"]
    if not isinstance(value, dict) or not isinstance(value.get("name"), str):
        return None
    arguments = value.get("arguments", value.get("parameters", {}))
    if isinstance(arguments, str):
        arguments = next(_json_values(arguments), None)
    return {"name": value["name"], "arguments": arguments} if isinstance(arguments, dict) else None


def _calls(answer: str, wanted: Json) -> Iterator[Json | None]:
    """In JSON, in Qwen3.5's tags, as a name before JSON (Mistral, gpt-oss), or in Python (LFM2)."""
    for value in _json_values(answer):
        yield from map(as_call, value if isinstance(value, list) else [value])
    for called, body in TAGGED_CALL.findall(answer):
        texts = TAGGED_ARGUMENT.findall(body)
        yield {"name": called, "arguments": {key: _typed(text, wanted["arguments"].get(key)) for key, text in texts}}
    name = re.escape(wanted["name"])
    for found in re.finditer(rf"(?:\[TOOL_CALLS\]|functions\.){name}(?![\w-])[^{{]*", answer):
        yield {"name": wanted["name"], "arguments": next(_json_values(answer[found.end() :]), None)}
    for found in re.finditer(rf"(?<![\w-]){name}(?=\()", answer):
        yield {"name": wanted["name"], "arguments": _python_arguments(answer[found.end() :])}


def _typed(text: str, like: Any) -> Any:
    """Tags hold text, and only the expected value tells whether it stands for a string."""
    with suppress(ValueError, RecursionError):
        return text if isinstance(like, str) else json.loads(text.lower() if isinstance(like, bool) else text)
    return text


def _python_arguments(text: str) -> Json | None:
    for closing in re.finditer(r"\)", text):
        with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            call = ast.parse(f"call{text[: closing.end()]}", mode="eval").body
            if isinstance(call, ast.Call) and not call.args:
                return {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
    return None


MATCHES: dict[str, Callable[[Any, str], bool]] = {
    "contains": lambda texts, answer: any(_folded(text) in _folded(answer) for text in texts),
    "exact": lambda texts, answer: any(text.strip() == answer for text in texts),
    "pattern": lambda patterns, answer: any(re.search(pattern, answer) for pattern in patterns),
    "json": lambda value, answer: _same(value, next(_json_values(answer), None)),
    "tool_call": lambda call, answer: any(_same(call, found) for found in _calls(answer, call)),
}
"""Each takes what is expected, and an answer without its thoughts."""

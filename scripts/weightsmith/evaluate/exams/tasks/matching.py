"""Whether an answer is what a task expects."""

import ast
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from weightsmith.base.jsonfiles import Json
from weightsmith.base.rows import read_calls
from weightsmith.evaluate.exams.tasks.words import folded, says

TAGGED_CALL = re.compile(r"<function=([^>]+)>(.*?)</function>", re.DOTALL)
TAGGED_ARGUMENT = re.compile(r"<parameter=([^>]+)>\s*(.*?)\s*</parameter>", re.DOTALL)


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


def _calls(answer: str, wanted: Json) -> Iterator[Json]:
    """In JSON, in Qwen3.5's tags, as a name before JSON (Mistral, gpt-oss), or in Python (LFM2)."""
    for value in _json_values(answer):
        yield from (call["function"] for call in read_calls(value))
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
    "contains": lambda texts, answer: any(says(answer, text) for text in texts),
    "exact": lambda texts, answer: any(text.strip() == answer for text in texts),
    "pattern": lambda patterns, answer: any(re.search(pattern, answer) for pattern in patterns),
    "json": lambda value, answer: _same(value, next(_json_values(answer), None)),
    "tool_call": lambda calls, answer: all(any(_same(call, each) for each in _calls(answer, call)) for call in calls),
}
"""Each takes what is expected, and an answer without its thoughts."""


def is_right(answer: str, match: str, expected: Any, prompt: str) -> bool:
    """Tells whether an answer meets what is expected.

    An answer that repeats its question has not thereby given any of the words in that.
    """
    echo = prompt.strip()
    if match == "contains" and not any(folded(echo) in folded(text) for text in expected):
        answer = answer.replace(echo, " ") if echo else answer
    return MATCHES[match](expected, answer)

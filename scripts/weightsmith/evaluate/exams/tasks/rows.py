"""Reads the file of options.eval.tasks. Runs on the host too, so that a fault shows before anything is built."""

import difflib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from weightsmith.errors import UserError, suggestion
from weightsmith.evaluate.exams.tasks.matching import MATCHES, as_call
from weightsmith.jsonfiles import Json
from weightsmith.rows import json_rows, read_chat
from weightsmith.textfiles import read_text

OPTION = "options.eval.tasks"
MOST_ROWS, MOST_BYTES = 10_000, 64 << 20
USUAL_TOKENS, MOST_TOKENS = 128, 8192
# A row with one of these was meant to have `expected`, and must not be scored by agreement in silence.
ANSWER_KEYS = ("expected", "answer", "completion", "label", "output", "reference", "response", "target")
SHAPE = 'write {"prompt": "...", "expected": "..."}, or `messages` in place of `prompt`.'


@dataclass(frozen=True)
class Task:
    place: str
    messages: list[Json]
    tools: list[Json] | None
    expected: Any
    """None where the source's answer is expected."""
    match: str
    most_tokens: int

    @property
    def prompt(self) -> str:
        return str(self.messages[-1]["content"])


def read_tasks(path: Path) -> list[Task]:
    if path.stat().st_size > MOST_BYTES:
        raise UserError(f"{OPTION} is larger than {MOST_BYTES >> 20} MB. Give a sample of it.")
    tasks = []
    for place, row in json_rows(read_text(path, OPTION), OPTION):
        tasks.append(_task(place, row))
        if len(tasks) > MOST_ROWS:
            raise UserError(f"{OPTION} has more than {MOST_ROWS:,} rows. Give a sample of them.")
    if not tasks:
        raise UserError(f"{OPTION} has no rows. On each line, {SHAPE}")
    return tasks


def _task(place: str, row: Any) -> Task:
    row = {"prompt": row} if isinstance(row, str) else row
    if not isinstance(row, dict) or not (messages := _messages(row)):
        raise UserError(f"{place}: {SHAPE}")
    tools, most_tokens = row.get("tools"), _as_typed(row.get("max_tokens"))
    if most_tokens is None:
        most_tokens = USUAL_TOKENS
    if tools is not None and not (isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)):
        raise UserError(f"{place}: write `tools` as a list of tool definitions.")
    if type(most_tokens) is not int or not 1 <= most_tokens <= MOST_TOKENS:
        raise UserError(f"{place}: write `max_tokens` as a whole number from 1 to {MOST_TOKENS}.")
    return Task(place, messages, tools or None, *_expectation(place, row), most_tokens)


def _as_typed(value: Any) -> Any:
    """pandas saves 42 as 42.0 where its column has a gap."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _messages(row: Json) -> list[Json] | None:
    given = row.get("messages") or row.get("prompt")
    if isinstance(given, str):
        return [{"role": "user", "content": given}] if given.strip() else None
    messages = read_chat(given) or []
    # A chat from a data set ends with the answer that the model is now to give.
    return messages[:-1] if messages and messages[-1]["role"] == "assistant" else messages


def _expectation(place: str, row: Json) -> tuple[Any, str]:
    expected = row.get("expected")
    if expected is None:
        for key in sorted(row.keys() - {"expected"}):
            if key == "match" or difflib.get_close_matches(key.lower(), ANSWER_KEYS, cutoff=0.8):
                raise UserError(f"{place}: it has `{key}` and no `expected`. Put the right answer under `expected`.")
        return None, "exact"
    usual = "contains" if not isinstance(expected, dict) else "tool_call" if row.get("tools") else "json"
    match = row.get("match") or usual
    if not isinstance(match, str) or match not in MATCHES:
        raise UserError(f"{place}: `match` can't be `{match}`. {suggestion(str(match), MATCHES)}")
    if match in ("json", "tool_call"):
        return _structured(place, expected, match), match
    choices = expected if isinstance(expected, list) else [expected]
    texts = [each if isinstance(each, str) else json.dumps(_as_typed(each)) for each in choices]
    if not texts or not all(text.strip() for text in texts):
        raise UserError(f"{place}: `expected` is empty. Leave it out to compare with the source's answer.")
    for text in texts if match == "pattern" else ():
        try:
            re.compile(text)
        except (re.error, OverflowError, RecursionError) as error:
            raise UserError(f"{place}: `expected` is not a valid regular expression: {error}.") from None
    return texts, match


def _structured(place: str, expected: Any, match: str) -> Any:
    try:
        value = json.loads(expected) if isinstance(expected, str) else expected
    except (ValueError, RecursionError):
        value = None
    if match == "json" and isinstance(value, dict | list):
        return value
    if match == "tool_call" and (call := as_call(value)):
        return call
    example = '{"name": "weather", "arguments": {"city": "Oslo"}}' if match == "tool_call" else "a JSON object or array"
    raise UserError(f"{place}: for a `{match}` match, write `expected` as {example}.")

"""The rows of options.eval.tasks. Runs on the host too, so that a fault shows before anything is built."""

import difflib
import json
from dataclasses import dataclass
from typing import Any

from weightsmith.base.errors import UserError, printable, suggestion
from weightsmith.base.jsonfiles import Json
from weightsmith.base.rowfiles import Rows, is_gap, key_name, unpacked
from weightsmith.base.rows import CHAT_KEYS, Chat, read_calls, read_chat
from weightsmith.evaluate.exams.tasks.matching import MATCHES
from weightsmith.evaluate.exams.tasks.patterns import refuse_unfit_pattern
from weightsmith.evaluate.exams.tasks.thoughts import final_answer

OPTION = "options.eval.tasks"
MOST_ROWS, MOST_BYTES = 10_000, 64 << 20
USUAL_TOKENS, MOST_TOKENS = 128, 8192
# Other tools' names for `expected`. Not `output` or `response`, which as often hold what some model has answered.
ANSWER_KEYS = (
    *("answer", "completion", "correct_answer", "expected_answer", "expected_output", "gold", "ground_truth"),
    *("ideal", "reference", "reference_answer", "target"),
)
OWN_KEYS = ("prompt", "messages", "system", "tools", "expected", "match", "max_tokens")
KNOWN_KEYS = {*OWN_KEYS, *CHAT_KEYS, *ANSWER_KEYS, "functions"}
# These can't hold the right answer.
DESCRIBING_KEYS = {"id", "index", "name", "category", "kind", "tags", "source", "metadata", "note", "notes", "comment"}
SHAPE = (
    'write {"prompt": "...", "expected": "..."}, or `messages` in place of `prompt`. In a table, name the columns so.'
)


@dataclass(frozen=True)
class Task:
    chat: Chat
    expected: Any
    """None where the artifact's answer is compared with the source's."""
    match: str
    most_tokens: int
    unused_keys: list[str]

    @property
    def place(self) -> str:
        """Names the row in an error."""
        return self.chat.place

    @property
    def prompt(self) -> str:
        """Returns the last message's text."""
        return str(self.chat.messages[-1]["content"])


def read_tasks(rows: Rows) -> list[Task]:
    """Checks the rows, and turns each into a task."""
    tasks = []
    for place, row in rows:
        tasks.append(_task(place, row))
        if len(tasks) > MOST_ROWS:
            raise UserError(f"{OPTION} has more than {MOST_ROWS:,} rows. Give a sample of them.")
    if not tasks:
        raise UserError(f"{OPTION} has no rows. On each line, {SHAPE}")
    return tasks


def _task(place: str, given: Any) -> Task:
    given = given if isinstance(given, dict) else {"prompt": given}
    row = {key_name(key): value for key, value in given.items() if not is_gap(value)}
    chat = _chat(place, row)
    # A chat from a data set ends with the answer that the model is now to give.
    last = chat.messages.pop() if chat and chat.messages[-1]["role"] == "assistant" else None
    if not chat or not chat.messages:
        raise UserError(f"{place}: {SHAPE}")
    expected, match = _expectation(place, _right_answer(place, row, last), row.get("match"), bool(chat.tools))
    unused = sorted(row.keys() - KNOWN_KEYS)
    for key in unused:
        _refuse_if_it_matters(place, key, row, has_answer=expected is not None)
    return Task(chat, expected, match, _most_tokens(place, row.get("max_tokens", USUAL_TOKENS)), unused)


def _chat(place: str, row: Json) -> Chat | None:
    given = next((row[key] for key in (*CHAT_KEYS, "prompt") if row.get(key)), None)
    if (chat := read_chat(place, given, row)) or not isinstance(given, str) or not given.strip():
        return chat
    # A damaged chat in a table's cell must not be asked as a question.
    is_meant_as_chat = given != row.get("prompt") and given.lstrip().startswith("[")
    return None if is_meant_as_chat else read_chat(place, [{"role": "user", "content": given}], row)


def _refuse_if_it_matters(place: str, key: str, row: Json, *, has_answer: bool) -> None:
    named = f"{place}: `{printable(key):.60}` is not a key of a task."
    lacking = [own for own in OWN_KEYS if own not in row and (own != "expected" or not has_answer)]
    if near := difflib.get_close_matches(key, lacking, n=1, cutoff=0.8):
        raise UserError(f"{named} Did you mean `{near[0]}`?")
    if not has_answer and key not in DESCRIBING_KEYS and not key.endswith("_id"):
        raise UserError(f"{named} If it holds the right answer, rename it to `expected`; if not, remove it.")


def _most_tokens(place: str, given: Any) -> int:
    # A table's cell is a text, and pandas saves 32 as 32.0 where its column has a gap.
    digits = str(given).strip().removesuffix(".0")
    if not digits.isdecimal() or len(digits) > 9 or not 1 <= int(digits) <= MOST_TOKENS:
        raise UserError(f"{place}: write `max_tokens` as a whole number from 1 to {MOST_TOKENS}.")
    return int(digits)


def _right_answer(place: str, row: Json, last_turn: Json | None) -> Any:
    if "expected" in row:
        return row["expected"]
    keys = [key for key in ANSWER_KEYS if key in row]
    if any(row[key] != row[keys[0]] for key in keys):
        raise UserError(f"{place}: it has both `{keys[0]}` and `{keys[1]}`. Rename the right answer to `expected`.")
    if keys:
        if not (completion := read_chat(place, row[keys[0]], {})):
            return row[keys[0]]
        last_turn = completion.messages[-1]
    if last_turn and "tool_calls" in last_turn:
        return last_turn["tool_calls"]
    return (final_answer(last_turn["content"]) or None) if last_turn else None


def _expectation(place: str, expected: Any, match: Any, has_tools: bool) -> tuple[Any, str]:
    if expected is None:
        if match:
            raise UserError(f"{place}: it has `match` and no `expected`. Put the right answer under `expected`.")
        return None, "exact"
    match = str(match or _usual_match(expected, has_tools)).strip().lower()
    if match not in MATCHES:
        raise UserError(f"{place}: `match` can't be `{printable(match):.60}`. {suggestion(match, MATCHES)}")
    if match == "json":
        if not isinstance(value := unpacked(expected), dict | list):
            raise UserError(f"{place}: for a `json` match, write `expected` as a JSON object or array.")
        return value, match
    if match == "tool_call":
        if not (calls := read_calls(expected)):
            example = '{"name": "weather", "arguments": {"city": "Oslo"}}'
            raise UserError(f"{place}: for a `tool_call` match, write `expected` as {example}.")
        return [call["function"] for call in calls], match
    if match == "contains" and isinstance(unpacked(expected), list):
        expected = unpacked(expected)
    texts = [_as_text(each) for each in (expected if isinstance(expected, list) else [expected])]
    if not texts or not all(text.strip() for text in texts):
        raise UserError(f"{place}: `expected` is empty. Leave it out to compare with the source's answer.")
    for text in texts if match == "pattern" else ():
        refuse_unfit_pattern(text, place)
    return texts, match


def _usual_match(expected: Any, has_tools: bool) -> str:
    value = unpacked(expected)
    if read_calls(value) and (has_tools or all("function" in call for call in _listed(value))):
        return "tool_call"
    is_spelled_out = value is not expected
    return "json" if is_spelled_out or any(isinstance(each, dict) for each in _listed(value)) else "contains"


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _as_text(value: Any) -> str:
    """pandas saves 42 as 42.0 where its column has a gap."""
    if isinstance(value, str):
        return value
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)

import json

import pytest

from weightsmith.errors import UserError
from weightsmith.evaluate.exams.sitting import MOST_SEQUENCES, MOST_TOKENS, batches
from weightsmith.evaluate.exams.tasks.matching import MATCHES, without_thoughts
from weightsmith.evaluate.exams.tasks.rows import MOST_ROWS, read_tasks
from weightsmith.evaluate.reference.answers import Question
from weightsmith.host.plan.plan import Plan
from weightsmith.host.plan.site import Site

CALL = {"name": "weather", "arguments": {"city": "Oslo", "days": 2}}
TOOL_ROW = {"expected": CALL, "tools": [{"type": "function"}]}
ARGUMENTS = json.dumps(CALL["arguments"])


def read(tmp_path, content):
    (tmp_path / "tasks").write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return read_tasks(tmp_path / "tasks")


@pytest.mark.parametrize(
    ("row", "right", "wrong"),
    [
        ({"expected": "New Delhi"}, "It is new\ndelhi.", "Delhi"),
        ({"expected": "Paris"}, "<think>Lyon?</think> Paris", "<think>Paris?</think> Lyon"),
        ({"expected": "Paris"}, "Paris?</think>Paris", "<think>Paris, or"),
        ({"expected": ["Bern", "Berne"]}, "Bern", "Basel"),
        ({"expected": 0}, "It is 0.", "It is none."),
        ({"expected": "42", "match": "exact"}, " 42\n", "42."),
        ({"expected": r"^\d{4}-\d\d$", "match": "pattern"}, "2026-12", "In 2026-12"),
        ({"expected": {"a": [1, True]}}, 'Here:\n```json\n{"a": [1.0, true]}\n```', '{"a": [1, 1]}'),
        ({"expected": "[1, 2]", "match": "json"}, "[1,2]", '{"a": [1, 2]}'),
        (TOOL_ROW, f"<tool_call>\n{json.dumps(CALL)}\n</tool_call>", json.dumps(CALL | {"name": "time"})),
        (TOOL_ROW, f'{{"name": "weather", "parameters": {ARGUMENTS}}}', '{"name": "weather", "parameters": {}}'),
        (TOOL_ROW, json.dumps([{"function": CALL | {"arguments": ARGUMENTS}}]), f"The weather is {ARGUMENTS}"),
        (TOOL_ROW, f"[TOOL_CALLS]weather[ARGS]{ARGUMENTS}", f"[TOOL_CALLS]weather_now[ARGS]{ARGUMENTS}"),
        (TOOL_ROW, f"commentary to=functions.weather <|constrain|>json<|message|>{ARGUMENTS}", "to=functions.weather"),
        (TOOL_ROW, "[weather(city='Oslo', days=2)]", "[old_weather(city='Oslo', days=2)]"),
        (
            TOOL_ROW,
            "<function=weather>\n<parameter=city>\nOslo\n</parameter>\n<parameter=days>\n2\n</parameter>\n</function>",
            "<function=weather>\n<parameter=city>\nOslo\n</parameter>\n</function>",
        ),
    ],
)
def test_each_kind_of_match_tells_a_right_answer_from_a_wrong_one(tmp_path, row, right, wrong):
    (task,) = read(tmp_path, {"prompt": "?", **row})
    assert [MATCHES[task.match](task.expected, without_thoughts(each)) for each in (right, wrong)] == [True, False]


def test_rows_as_people_save_them(tmp_path):
    rows = [{"prompt": "Größe?", "expected": "3", "id": 7}, {"messages": [{"role": "user", "content": "Hi"}]}]
    lines = "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    rows[1]["messages"].append({"role": "assistant", "content": "Hello"})
    for content in (lines.encode("utf-8-sig"), lines.encode("utf-16"), json.dumps(rows, indent=2).encode()):
        assert [(task.prompt, task.expected) for task in read(tmp_path, content)] == [("Größe?", ["3"]), ("Hi", None)]


def test_numbers_and_gaps_as_pandas_saves_them(tmp_path):
    rows = [{"prompt": "a", "expected": 42.0, "max_tokens": 32.0}, {"prompt": "b", "expected": 2.5, "max_tokens": None}]
    assert [(task.expected, task.most_tokens) for task in read(tmp_path, rows)] == [(["42"], 32), (["2.5"], 128)]


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (b"\n", "has no rows"),
        (b'{"prompt": "a"}\n{"question": "b"}', "line 2: write"),
        (b"prompt,expected", "line 1: not valid JSON"),
        ({"prompt": "a", "answer": "b"}, "has `answer` and no `expected`"),
        ({"prompt": "a", "Expectd": "b"}, "has `Expectd` and no `expected`"),
        ({"prompt": "a", "expected": " "}, "`expected` is empty"),
        ({"prompt": "a", "expected": "b", "match": "exactly"}, "Did you mean `exact`"),
        ({"prompt": "a", "expected": "(", "match": "pattern"}, "not a valid regular expression"),
        ({"prompt": "a", "expected": "b", "match": "tool_call"}, "write `expected` as"),
        ({"prompt": "a", "max_tokens": 0}, "`max_tokens` as a whole number"),
        ({"prompt": "a", "tools": "b"}, "`tools` as a list"),
        pytest.param(["a"] * (MOST_ROWS + 1), "more than 10,000 rows", id="too many"),
    ],
)
def test_a_bad_row_is_named(tmp_path, content, phrase):
    with pytest.raises(UserError, match=phrase):
        read(tmp_path, content)


def test_bad_tasks_and_a_budget_without_any_are_refused_before_any_work(own_cache, llama, tmp_path):
    def refusal(**options):
        config = {"models": {"m": {"source": str(llama), "targets": ["gguf-q8_0"], "options": {"eval": options}}}}
        return Plan(config, Site("", online=False)).models["m"].refusals["gguf-q8_0"]

    (tmp_path / "tasks.jsonl").write_text('{"prompt": 1}')
    assert "line 1: write" in refusal(tasks=str(tmp_path / "tasks.jsonl"))
    assert "no such file" in refusal(tasks="nowhere.jsonl")
    assert "max_task_drop needs tasks" in refusal(max_task_drop=0.1)
    assert "no such file" in refusal(lm_eval=["piqa", "nowhere.yaml"])


def test_batches_hold_each_question_once_and_stay_within_their_limits():
    lengths = [5] * 70 + [3000, 9000, 3000, 3000]
    found = list(batches([Question("", [0] * length, 1, [], []) for length in lengths]))
    assert sorted(number for batch in found for number in batch) == list(range(len(lengths)))
    assert max(map(len, found)) == MOST_SEQUENCES
    assert all(len(batch) == 1 or len(batch) * max(lengths[n] for n in batch) <= MOST_TOKENS for batch in found)

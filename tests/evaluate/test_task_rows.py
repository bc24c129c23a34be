import json

import pyarrow
import pyarrow.parquet
import pytest

from weightsmith.base.errors import UserError
from weightsmith.base.rowfiles import read_rows
from weightsmith.evaluate.exams.answering import MOST_SEQUENCES, MOST_TOKENS, batches
from weightsmith.evaluate.exams.tasks.rows import MOST_ROWS, read_tasks
from weightsmith.evaluate.reference.answers import Question
from weightsmith.host.plan.inputs import checked_tasks
from weightsmith.host.plan.parquet import write_as_json
from weightsmith.host.plan.plan import Plan
from weightsmith.host.plan.site import Site

CALL = {"name": "weather", "arguments": {"city": "Oslo"}}
USER = {"role": "user", "content": "What is 3 and 4?"}


def read(tmp_path, content, name="tasks"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return read_tasks(read_rows(tmp_path / name, "tasks"))


def test_rows_as_people_save_them(tmp_path):
    rows = [{"prompt": "Größe?", "expected": "3", "id": 7}, {"messages": [{"role": "user", "content": "Hi"}]}]
    lines = "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    for content in (lines.encode("utf-8-sig"), lines.encode("utf-16"), json.dumps(rows, indent=2).encode()):
        assert [(task.prompt, task.expected) for task in read(tmp_path, content)] == [("Größe?", ["3"]), ("Hi", None)]


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [USER, {"role": "assistant", "content": "7"}]},
        {"messages": [USER, {"role": "assistant", "content": "<think>Not 8.</think>\n7"}]},
        {"conversations": [{"from": "human", "value": USER["content"]}, {"from": "gpt", "value": "7"}]},
        {"prompt": [USER], "completion": [{"role": "assistant", "content": "7"}]},
        *({"prompt": USER["content"], key: 7} for key in ("ground_truth", "expected_output", "Answer")),
        {"messages": [USER, {"role": "assistant", "content": "8"}], "expected": "7"},
    ],
)
def test_the_right_answer_is_used_wherever_a_data_set_keeps_it(tmp_path, row):
    (task,) = read(tmp_path, row)
    assert (task.chat.messages, task.expected, task.match) == ([USER], ["7"], "contains")


def test_a_system_prompt_and_a_last_turns_call_are_used_and_other_keys_are_named(tmp_path):
    call = {"type": "function", "function": CALL | {"arguments": json.dumps(CALL["arguments"])}}
    row = {"system": "Be brief.", "messages": [USER, {"role": "assistant", "content": None, "tool_calls": [call]}]}
    (task,) = read(tmp_path, row | {"topic": "sums"})
    assert task.chat.messages == [{"role": "system", "content": "Be brief."}, USER]
    assert (task.expected, task.match) == ([CALL], "tool_call")
    assert checked_tasks(str(tmp_path / "tasks")) == ["topic"]


TABLE = [("Name a city, please.", ["Paris"], "contains", 8), ("Light\nit.", {"on": True}, "json", 128)]


def shapes(tasks):
    return [(task.prompt, task.expected, task.match, task.most_tokens) for task in tasks]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("title", ["", "sep=|\r\n", "Our tasks, in spring|||\r\n|||\r\n"])
def test_a_table_as_spreadsheets_and_pandas_save_it(tmp_path, delimiter, encoding, title):
    lines = [
        "|Prompt| Expected|Max tokens",
        '0|"Name a city, please."|Paris|8.0',
        '1|"Light\nit."|"{""on"": true}"|',
        "|||",
    ]
    content = (title + "\r\n".join(lines)).replace("|", delimiter).encode(encoding)
    assert shapes(read(tmp_path, content, "tasks.CSV")) == TABLE


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (b'prompt,expected\n"a\nb",c\nHello, you,d', "line 4: it has more cells"),
        (b'prompt,expected\n"a,b\nc,d', "line 2: not valid CSV"),
        (b"prompt,Prompt\na,b", "two columns are named `prompt`"),
        (b"What is it?,Paris\nWhy?,So", "line 2: .*name the columns"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(tmp_path, content, phrase):
    with pytest.raises(UserError, match=phrase):
        read(tmp_path, content, "tasks.csv")


def test_a_parquet_file_gives_the_same_tasks(tmp_path):
    rows = [
        {"Prompt": "Name a city, please.", "messages": None, "expected": "Paris", "max_tokens": 8.0},
        {
            "messages": [{"role": "user", "content": "Light\nit."}],
            "expected": '{"on": true}',
            "max_tokens": float("nan"),
        },
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path := tmp_path / "tasks.parquet")
    assert checked_tasks(str(path)) == []
    write_as_json(path, "tasks", tmp_path / "text.jsonl")
    assert shapes(read_tasks(read_rows(tmp_path / "text.jsonl", "tasks"))) == TABLE
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match="not a valid Parquet file"):
        checked_tasks(str(path))


def test_the_first_bad_row_of_an_array_is_refused_before_the_rest_is_parsed(tmp_path):
    with pytest.raises(UserError, match="row 1: write"):
        read(tmp_path, b"[{}, this is never read")


def test_a_dry_run_gives_the_refusal_and_fails(workspace, llama):
    (workspace.folder / "tasks.jsonl").write_text('{"prompt": 1}')
    run = workspace.weightsmith("build", llama, "--to", "q8_0", "--tasks", "tasks.jsonl", "-n")
    assert "to do" not in run.refused("line 1: write").output


def test_numbers_and_gaps_as_pandas_saves_them(tmp_path):
    rows = [{"prompt": "a", "expected": 42.0, "max_tokens": 32.0}, {"prompt": "b", "expected": 2.5, "max_tokens": None}]
    rows.append({"prompt": "c", "expected": float("nan"), "max_tokens": float("nan")})
    found = [(task.expected, task.most_tokens) for task in read(tmp_path, rows)]
    assert found == [(["42"], 32), (["2.5"], 128), (None, 128)]


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (b"\n", "has no rows"),
        (b'{"prompt": "a"}\n{"question": "b"}', "line 2: write"),
        (b"prompt,expected", "line 1: not valid JSON"),
        (b'[{"prompt": "a"} {"prompt": "b"}]', "row 1: not valid JSON"),
        (b'[{"prompt": "a"},', "row 2: not valid JSON"),
        ({"prompt": "a", "solution": "b"}, "`solution` is not a key of a task. If it holds the right answer"),
        ({"prompt": "a", "Expectd": "b"}, "Did you mean `expected`"),
        ({"prompt": "a", "expected": "b", "max_token": 8}, "`max_token` is not a key.*Did you mean `max_tokens`"),
        ({"prompt": "a", "answer": "b", "gold": "c"}, "both `answer` and `gold`"),
        ({"prompt": "a", "match": "exact"}, "has `match` and no `expected`"),
        ({"messages": '[{"role": "user", "cont'}, "line 1: write"),
        ({"prompt": "a", "expected": r"^(\w+\s?)+\.$", "match": "pattern"}, "line 1: its pattern can take hours"),
        ({"prompt": "a", "expected": "(yes)?", "match": "pattern"}, "found in any answer"),
        pytest.param({"data": [{}] * 200_000}, "over 100,000 objects", id="one huge row"),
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

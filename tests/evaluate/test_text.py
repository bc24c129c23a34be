import json

import pytest

from weightsmith.errors import UserError
from weightsmith.host.plan.inputs import text_input
from weightsmith.rows import documents

CHAT = [{"role": "user", "content": "Add.\n\n2 3"}, {"role": "assistant", "content": "5"}]


def read(tmp_path, name, content):
    """Under the name that the plan gives it."""
    (tmp_path / name).write_bytes(content)
    (seen,) = text_input(str(tmp_path / name), "text").order.paths
    return list(documents((tmp_path / name).rename(tmp_path / seen), "the text", lambda messages: json.dumps(messages)))


def test_texts_and_json_lines_as_editors_save_them(tmp_path):
    assert read(tmp_path, "a.txt", "one\r\ntwo".encode("utf-16")) == ["one\ntwo"]
    lines = f'\ufeff{{"text": "a\u2028b"}}\r\n\r\n{json.dumps({"messages": CHAT})}'
    assert read(tmp_path, "a.jsonl", lines.encode()) == ["a\u2028b", json.dumps(CHAT)]


@pytest.mark.parametrize("name", ["rows.json", "ROWS.JSONL", "rows.ndjson"])
def test_rows_are_read_as_an_array_or_as_lines_under_any_json_suffix(tmp_path, name):
    rows = [{"text": "Утром стоял туман."}, {"text": 'a "b"\nc'}]
    for content in (json.dumps(rows), json.dumps(rows, indent=1), "\n".join(map(json.dumps, rows))):
        assert read(tmp_path, name, content.encode()) == [row["text"] for row in rows]


@pytest.mark.parametrize(
    "row",
    [
        {"conversations": [{"from": "human", "value": "Add.\n\n2 3"}, {"from": "gpt", "value": "5"}]},
        {"instruction": "Add.", "input": "2 3", "output": "5"},
        {"prompt": CHAT[:1], "completion": CHAT[1:]},
        {"messages": [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in CHAT]},
        CHAT,
    ],
)
def test_the_shapes_of_training_sets_are_chats(tmp_path, row):
    assert read(tmp_path, "a.jsonl", json.dumps(row).encode()) == [json.dumps(CHAT)]


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (b'{"text": "a"}\n{"body": "b"}', "line 2: write"),
        (b'[{"text": "a"}, {"body": "b"}]', "row 2: write"),
        (b'{"messages": [{"role": "user"}]}', "line 1: write"),
        (b"plain", "line 1: not valid JSON"),
        (b'{"text": "\\ud800"}', "surrogate"),
        (b"\xff", "not valid UTF-8"),
    ],
)
def test_a_bad_line_is_named(tmp_path, content, phrase):
    with pytest.raises(UserError, match=phrase):
        read(tmp_path, "a.jsonl", content)

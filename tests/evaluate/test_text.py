import pytest

from weightsmith.errors import UserError
from weightsmith.evaluate.reference.text import documents


def read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    return list(documents(tmp_path / name, lambda messages: f"chat of {len(messages)}"))


def test_texts_and_json_lines_as_editors_save_them(tmp_path):
    assert read(tmp_path, "a.txt", "one\r\ntwo".encode("utf-16")) == ["one\ntwo"]
    lines = '\ufeff{"text": "a\u2028b"}\r\n\r\n{"messages": [{"role": "user", "content": "c"}]}'
    assert read(tmp_path, "a.jsonl", lines.encode()) == ["a\u2028b", "chat of 1"]


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (b'{"text": "a"}\n{"body": "b"}', "line 2: write"),
        (b'{"messages": [{"role": "user"}]}', "line 1: write"),
        (b"plain", "line 1: not valid JSON"),
        (b'{"text": "\\ud800"}', "surrogate"),
        (b"\xff", "not valid UTF-8"),
    ],
)
def test_a_bad_line_is_named(tmp_path, content, phrase):
    with pytest.raises(UserError, match=phrase):
        read(tmp_path, "a.jsonl", content)

import csv
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import gate, miniatures, oracles
from weightsmith.base.errors import UserError
from weightsmith.base.rowfiles import read_rows
from weightsmith.base.rows import documents
from weightsmith.host.plan.inputs import text_input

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


def test_a_tables_column_of_texts_or_chats(tmp_path):
    chat = json.dumps(CHAT).replace('"', '""')
    assert read(tmp_path, "a.csv", f'Text,messages\n"a, b",\n,"{chat}"'.encode()) == ["a, b", json.dumps(CHAT)]
    with pytest.raises(UserError, match="Save it as CSV"):
        read(tmp_path, "a.xlsx", b"PK")


CELLS = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\r"), min_size=1).filter(str.strip)


@given(st.lists(st.fixed_dictionaries({"a": CELLS, "b": CELLS})), st.sampled_from(",;\t"), st.sampled_from([None, 1]))
def test_rows_that_others_write_are_read_back(tmp_path_factory, rows, delimiter, indent):
    folder = tmp_path_factory.getbasetemp()
    with (folder / "rows.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, "ab", delimiter=delimiter, quoting=csv.QUOTE_ALL)
        writer.writeheader()
        writer.writerows(rows)
    (folder / "rows.json").write_text(json.dumps(rows, indent=indent))
    (folder / "rows.jsonl").write_text("\n".join(json.dumps(row, indent=indent) for row in rows))
    for name in ("rows.csv", "rows.json", "rows.jsonl"):
        assert [row for _, row in read_rows(folder / name, "")] == rows


@given(st.text('[]{}",:;\n 1a\\'), st.sampled_from(["noise.csv", "noise.json"]))
def test_any_other_file_gives_rows_or_our_own_error(tmp_path_factory, content, name):
    (path := tmp_path_factory.getbasetemp() / name).write_text(content)
    with suppress(UserError):
        assert all(place.startswith("it, ") for place, _ in read_rows(path, "it"))


TOOLS = [{"type": "function", "function": {"name": "lamp", "description": "Turns one on.", "parameters": {}}}]
TOOL_TEMPLATE = (
    "{% if tools %}Use {{ tools | tojson }}. {% endif %}{% for turn in messages %}"
    "{% if turn.role == 'narrator' %}{{ raise_exception('No narrators') }}{% endif %}"
    "[{{ turn.role }}] {{ turn.content }}"
    "{% if 'tool_calls' in turn %}{% for call in turn.tool_calls %}{{ call.function.name }}"
    "{% for key, value in call.function.arguments | items %} {{ key }}={{ value }}{% endfor %}{% endfor %}{% endif %}"
    "{% endfor %}"
)


def chat_with_a_call(**turn):
    ending = [{"role": "tool", "content": "on"}, {"role": "assistant", "content": "It is lit now. " * 9}]
    return [{"role": "user", "content": "Light it."}, {"role": "assistant", **turn}, *ending]


@pytest.mark.containers
def test_calls_and_tools_are_rendered_as_transformers_does_and_a_templates_error_is_shown(normalize, tmp_path):
    source = miniatures.llama32()
    source.files["chat_template.jinja"] = TOOL_TEMPLATE
    model, call = normalize(source), {"name": "lamp", "arguments": {"room": "hall"}}
    chat = chat_with_a_call(content="", tool_calls=[{"type": "function", "function": call}])
    (wanted,) = oracles.ask("chat_prompts", folder=model.folder, chats=[chat], tools=TOOLS, open_turn=False)
    assert "Turns one on" in wanted["text"] and "lamp room=hall" in wanted["text"]

    as_text = call | {"arguments": json.dumps(call["arguments"])}
    openai = chat_with_a_call(content=None, tool_calls=[{"id": "a", "type": "function", "function": as_text}])
    speakers = {
        "human": "Light it.",
        "function_call": json.dumps(call),
        "observation": "on",
        "gpt": chat[-1]["content"],
    }
    rows = [
        {"tools": TOOLS, "messages": [{"tool_calls": None} | turn for turn in openai]},
        {"functions": TOOLS, "messages": chat_with_a_call(content=None, function_call=as_text)},
        {"tools": json.dumps(TOOLS), "conversations": [{"from": who, "value": what} for who, what in speakers.items()]},
    ]
    jobs = {}
    for name, content in {
        "good": rows,
        "bad": [rows[0], {"messages": [{"role": "narrator", "content": "So"}]}],
    }.items():
        (folder := tmp_path / name).mkdir()
        (folder / "text.jsonl").write_text("\n".join(map(json.dumps, content)))
        inputs = {"checkpoint": model.folder, "calibration": folder, "text": folder}
        jobs[name] = [
            gate.run_here(gate.lay_out(tmp_path / f"{name}-text", "targets.gguf.calibration", **inputs)),
            gate.lay_out(tmp_path / f"{name}-reference", "evaluate.reference", {"tokens": 1024}, **inputs),
        ]
    gate.run_in("reference", [reference for _, reference in jobs.values()])
    text, reference = map(gate.output, jobs["good"])
    assert (text / "text.txt").read_text() == f"{wanted['text']}\n\n" * 3
    (window,) = json.loads((reference / "expected.json").read_text())["windows"]
    assert window["ids"][1:][: len(wanted["ids"]) - 1] == wanted["ids"][:-1]
    for job in jobs["bad"]:
        assert "line 2: the model's chat template refuses this chat (No narrators)" in gate.verdict(job)

import json
from contextlib import chdir
from pathlib import Path
from random import Random

import pytest

from support import gate, miniatures
from support.steps import Normalized
from weightsmith.base.evaluation_text import DEFAULT_TEXT
from weightsmith.base.rows import documents
from weightsmith.base.step import NOTES_FILE
from weightsmith.quantize.openings import openings
from weightsmith.quantize.text import shares_a_passage
from weightsmith.quantize.windows import calibration_windows

BUILT_IN = list(documents(DEFAULT_TEXT, "", lambda messages: None))


def words(seed, count):
    return " ".join(Random(seed).choices(BUILT_IN[0].split(), k=count))


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    root = tmp_path_factory.mktemp("text")
    return Normalized(miniatures.llama32().save(root / "source"), root)


@pytest.fixture
def prepared(checkpoint, tmp_path):
    def call(content, name="text.txt", evaluated=None):
        inputs = {}
        for role, file, text in (("quantize_text", name, content), ("text", "text.txt", evaluated)):
            if text:
                (inputs.setdefault(role, tmp_path / role)).mkdir()
                (inputs[role] / file).write_text(text)
        job = gate.lay_out(tmp_path / "job", "quantize.text", {"tokens": 2000}, checkpoint=checkpoint.folder, **inputs)
        if (gate.run_here(job) / "error.txt").exists():
            return gate.verdict(job)
        with chdir(job):
            return Path("out/text.txt").read_text(), json.loads(Path(NOTES_FILE).read_text())["warnings"]

    return call


def test_chats_are_rendered_and_cut_at_the_limit(prepared, checkpoint):
    rows = [{"instruction": words(n, 40), "output": words(-n, 40)} for n in range(1, 100)]
    text, warnings = prepared(json.dumps(rows), "text.jsonl")
    assert f"{rows[0]['instruction']}<|eot_id|><|start_header_id|>assistant" in text
    assert 2000 <= len(checkpoint.encode(text)) < 2050
    assert warnings == []


@pytest.mark.parametrize(
    "text",
    ["the " * 5000, "很" * 5000, " ".join(Random(0).choices(["on", "off"], k=5000)), BUILT_IN[0][:400] * 50],
    ids=["a word", "no spaces", "two words", "a paragraph"],
)
def test_a_text_that_repeats_itself_is_refused(prepared, text):
    assert "repeats the same few words" in prepared(text)


def test_tools_that_the_template_leaves_out_are_named(prepared):
    chats = [[{"role": "user", "content": words(n, 60)}] for n in range(1, 50)]
    (warning,) = prepared(json.dumps([{"messages": chat, "tools": [{"name": "f"}]} for chat in chats]), "text.jsonl")[1]
    assert "prints no tools" in warning


def test_a_short_text_is_refused(prepared):
    assert "Give a text of at least 1280, or none" in prepared("Too short.")


@pytest.mark.parametrize("evaluated", [None, words(7, 500)], ids=["built in", "the user's"])
def test_a_text_that_overlaps_the_evaluation_text_is_warned_of(prepared, evaluated):
    borrowed = (evaluated or BUILT_IN[0])[200:330].replace(" ", "\n", 3)
    (warning,) = prepared(f"{words(1, 100)} {borrowed} {words(2, 3000)}", evaluated=evaluated)[1]
    assert "overlaps the evaluation text" in warning


def test_the_openings_are_varied_and_none_comes_from_the_built_in_text():
    starts = openings(lambda messages: None)
    first = [next(starts)[0] for _ in range(120)]
    assert len(set(first)) == 120
    assert not [text for text in first if len(text) > 20 and any(text in document for document in BUILT_IN)]
    assert not shares_a_passage(" ".join(first), BUILT_IN)


@pytest.mark.parametrize(("rest", "is_kept"), [(1, False), (30, False), (60, True)])
def test_a_last_window_needs_a_share_of_the_text(checkpoint, tmp_path, rest, is_kept):
    (tmp_path / "checkpoint").symlink_to(checkpoint.folder)
    (tmp_path / "calibration").mkdir()
    # A special token is always one token, and each window opens with a BOS.
    (tmp_path / "calibration/text.txt").write_text("<|eot_id|>" * (4 * 511 + rest))
    assert list(map(len, calibration_windows(tmp_path, None))) == [512] * 4 + [1 + rest] * is_kept

"""A result of Weightsmith 0.2.0 can hold the user's task rows."""

import json
from contextlib import chdir
from dataclasses import replace

import msgspec
import pytest

from support.releases import restore_ggufs, unpack
from weightsmith.records.evaluation import Evaluation
from weightsmith.release.pages.report import write_report
from weightsmith.release.results.disclosure import private_contents
from weightsmith.release.results.record import read_record


@pytest.fixture
def release(tmp_path):
    return unpack("0.2.0", tmp_path / "release")


@pytest.mark.containers
def test_one_with_rows_verifies_and_is_not_published_and_one_without_is(release, warm):
    scored, plain = release / "results/scored/gguf-q2_k", release / "results/native/gguf-q8_0"
    restore_ggufs(release, warm, [scored, plain])
    assert "verified" in warm.weightsmith("verify", scored).ok().output
    for folder in (scored, scored.parent):
        warm.weightsmith("publish", folder, "hf://a/b", "-n").refused("holds prompts and answers", "Build it again")
    warm.weightsmith("publish", plain, "hf://a/b", "-n").ok()


def test_the_report_still_shows_its_rows(release):
    with chdir(release):
        write_report()
    assert "What does the patient in bed" in (release / "results/report.html").read_text()


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"sources": {"source": [f"https://example.org/t0ken/a#sha256={'0' * 64}&name=a"]}}, "the path of a URL"),
        ({"source_files": {"lm_eval/data/0123/patients.jsonl": "0" * 64}}, "names the files"),
    ],
)
def test_what_its_provenance_may_hold_is_found_too(release, changes, phrase):
    folder = release / "results/native/hf"
    gate = msgspec.convert(json.loads((folder / "eval.json").read_text()), Evaluation)
    (found,) = private_contents(replace(read_record(folder), **changes), gate)
    assert phrase in found

"""The results of Weightsmith 0.2.0: its GGUFs have other bytes than today's, and one can hold task rows."""

import json
import re
from contextlib import chdir
from dataclasses import replace

import msgspec
import pytest

from support.releases import reproduce, require_history, restore_weights, unpack
from support.workspace import edit, sha256
from weightsmith.cli.main import main
from weightsmith.records.evaluation import Evaluation
from weightsmith.release.pages.report import write_report
from weightsmith.release.results.disclosure import private_contents
from weightsmith.release.results.record import read_record


@pytest.fixture
def release(tmp_path):
    return unpack("0.2.0", tmp_path / "release")


@pytest.mark.containers
def test_its_gguf_is_rebuilt_by_that_release_and_then_verifies(release, workspace):
    require_history("0.2.0")
    folder = release / "results/native/gguf-q8_0"
    run, ((verdict, remarks),) = reproduce(release, workspace, [folder / "provenance.json"])
    assert (run.status, verdict) == (0, "identical"), run.output
    assert "Rebuilt by its own release, Weightsmith 0.2.0 at commit 63071df" in remarks
    assert not (workspace.cache / "store").exists()
    restore_weights(folder, workspace)
    assert main(["verify", str(folder)]) == main(["publish", str(folder), "hf://a/b", "-n"]) == 0


@pytest.mark.containers
@pytest.mark.release
def test_todays_code_measures_what_that_release_has_rebuilt(release, workspace):
    require_history("0.2.0")
    run, _ = reproduce(release, workspace, [release / "results/native/gguf-q4_k_m/provenance.json", "--measure"])
    assert all(words in run.ok().output for words in ("verdict: identical", "its own release", "claims: confirmed"))


def test_one_with_rows_verifies_and_is_not_published(release, own_cache, capsys):
    scored = release / "results/scored/gguf-q2_k"
    # The archive has no weights, so the record is made to list another file.
    ((name, digest),) = read_record(scored).files.items()
    (scored / name).write_text("weights")
    edit(scored / "provenance.json", digest, sha256(scored / name))
    assert main(["verify", str(scored)]) == 0
    for folder in (scored, scored.parent):
        assert main(["publish", str(folder), "hf://a/b", "-n"]) == 1
        assert re.search("holds prompts and answers.*Build it again", capsys.readouterr().err, re.DOTALL)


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

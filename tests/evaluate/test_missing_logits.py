"""A runtime that gives too few logits must not look perfect."""

import numpy as np
import pytest

from weightsmith.base.step import Job
from weightsmith.evaluate.checks.runtime_logits import check_sample
from weightsmith.evaluate.reference.expected import Expected, Window
from weightsmith.evaluate.runtimes.observed import Sample, measure
from weightsmith.records.verdict import CheckFailed, Verdict

LOGITS = np.random.default_rng(0).standard_normal((8, 32000), np.float32)
TOKENS = 31900


@pytest.fixture
def measured(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    window, job = Window(0, list(range(8))), Job({}, threads=1)
    (folder := job.inputs / "reference").mkdir(parents=True)
    np.save(window.logits_file(folder), LOGITS)
    expected = Expected([window], {"<last>": [TOKENS - 1]}, [], {}, 0.0, [])
    return lambda found: measure(expected, [window], lambda _: [found], job, "The runtime")


@pytest.mark.parametrize("width", [100, TOKENS - 1])
def test_a_missing_token_fails(measured, width):
    with pytest.raises(CheckFailed, match=f"gives {width:,} logits for each token, and the source 32,000"):
        measured(LOGITS[:, :width])
    with pytest.raises(CheckFailed, match="`vocabulary` failed"):
        check_sample(Sample("logits", 0, [], "float32"), LOGITS, LOGITS[:, :width], "The runtime", Verdict("ran"))


def test_a_missing_position_fails(measured):
    with pytest.raises(CheckFailed, match="for 5 of a text's 8 tokens"):
        measured(LOGITS[:5])


def test_rows_without_a_token_may_be_cut_off(measured):
    assert measured(LOGITS[:, :TOKENS])["mean_kl"] == 0

"""A runtime that gives too few logits must not look perfect."""

import json
from pathlib import Path

import numpy as np
import pytest

from support import gate, tokenizers
from weightsmith.base.step import Job
from weightsmith.evaluate.checks.runtime_logits import check_sample
from weightsmith.evaluate.measure import measure_quality
from weightsmith.evaluate.reference.expected import Expected, Window
from weightsmith.evaluate.runtimes.adapter import Adapter
from weightsmith.evaluate.runtimes.observed import Sample
from weightsmith.records.verdict import CheckFailed, Verdict

LOGITS = np.random.default_rng(0).standard_normal((8, 32000), np.float32)
TOKENS = 31900


class Giving(Adapter):
    title = "The runtime"

    def __init__(self, logits):
        self._logits = logits

    def logits(self, window):
        return [self._logits]


@pytest.fixture
def measured(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    window, job = Window(0, list(range(8))), Job({}, threads=1)
    (folder := job.inputs / "reference").mkdir(parents=True)
    np.save(window.logits_file(folder), LOGITS)
    Expected([window], {"<last>": [TOKENS - 1]}, [], {}, 0.0, []).save(folder)
    for each in (job.inputs / "checkpoint", job.output):
        each.mkdir()
    (job.inputs / "checkpoint/tokenizer.json").write_text(json.dumps(tokenizers.phi3()))

    def verdict(found):
        measure_quality(lambda job, exact: Giving(found), job)
        return gate.verdict(Path())

    return verdict


@pytest.mark.parametrize("width", [100, TOKENS - 1])
def test_a_missing_token_fails(measured, width):
    assert f"gives {width:,} logits for each token, and the source 32,000" in measured(LOGITS[:, :width])
    with pytest.raises(CheckFailed, match="`vocabulary` failed"):
        check_sample(Sample("logits", 0, [], "float32"), LOGITS, LOGITS[:, :width], "The runtime", Verdict("ran"))


def test_a_missing_position_fails(measured):
    assert "for 5 of a text's 8 tokens" in measured(LOGITS[:5])


def test_an_infinite_logit_fails(measured):
    assert "`finite logits` failed" in measured(np.where(LOGITS.max() == LOGITS, np.inf, LOGITS))


def test_rows_without_a_token_may_be_cut_off(measured):
    assert measured(LOGITS[:, :TOKENS])["quality"]["mean_kl"] == 0

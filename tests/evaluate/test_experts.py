import numpy as np
import pytest

from weightsmith.evaluate.checks.experts import check_routed_sample
from weightsmith.evaluate.runtimes.observed import Sample
from weightsmith.records.verdict import CheckFailed, Verdict

ROWS = 100


def check(activations, rows, noise):
    """Some rows of the logits are off by normal noise, which gives them a KL of half its variance."""
    random = np.random.default_rng(0)
    wanted = random.normal(size=(ROWS, 500))
    found = wanted.copy()
    found[:rows] += noise * random.normal(size=(rows, 500))
    verdict = Verdict("ran")
    check_routed_sample(Sample("logits", 0, list(range(ROWS)), activations), wanted, found, "It", verdict, "the source")
    return [each.name for each in verdict.checks]


@pytest.mark.parametrize("activations", ["float32", "float16", "int8"])
def test_a_few_tokens_may_go_to_another_expert(activations):
    assert check(activations, rows=5, noise=0.2) == ["logits with rerouted tokens", "logits"]


@pytest.mark.parametrize("activations", ["float32", "float16", "int8"])
@pytest.mark.parametrize("noise", [4.0, np.nan])
def test_those_tokens_may_not_be_nonsense(activations, noise):
    with pytest.raises(CheckFailed, match="over all tokens"):
        check(activations, rows=5, noise=noise)


def test_no_more_than_a_few_may():
    with pytest.raises(CheckFailed, match="the limit for float32 activations"):
        check("float32", rows=6, noise=0.2)

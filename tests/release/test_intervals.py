"""The intervals, on seeded noise whose truth is known."""

import numpy as np
import pytest

from weightsmith.records.intervals import difference_of_means, difference_of_scores, score_interval

ROUNDS = 2000


def test_a_scores_interval_is_wilsons():
    """The examples of Newcombe (1998)."""
    assert score_interval(81 / 263, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert score_interval(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)


@pytest.mark.parametrize(("gain", "loss"), [(0.1, 0.1), (0.02, 0.02), (0.02, 0.25)])
def test_the_difference_of_two_scores_covers_the_truth(gain, loss):
    draws = np.random.default_rng(0).random((ROUNDS, 48))
    found = [difference_of_scores(np.flatnonzero(row < gain), np.flatnonzero(row > 1 - loss), 48) for row in draws]
    assert np.mean([each.low <= gain - loss <= each.high for each in found]) > 0.94
    called_noise = np.mean([each.is_noise for each in found])
    assert called_noise > 0.94 if gain == loss else called_noise < 0.15


@pytest.mark.parametrize("runs", [8, 70])
def test_the_difference_of_two_kls_covers_the_truth_and_pairing_finds_a_small_one(runs):
    random = np.random.default_rng(0)
    hardness = random.lognormal(size=(ROUNDS, runs))
    first, second = hardness + 0.01 * random.standard_normal((2, ROUNDS, runs))
    assert 0.935 < np.mean([difference_of_means(*pair).is_noise for pair in zip(first, second, strict=True)]) < 0.965
    assert not any(difference_of_means(*pair).is_noise for pair in zip(first[:50], second[:50] + 0.05, strict=True))

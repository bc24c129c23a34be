"""The search for the smallest size, on models whose figures are made up."""

import numpy as np
import pytest

from weightsmith.host.config.fit import TRIALS
from weightsmith.quantize.knapsack import Choice, least_loss, least_losses
from weightsmith.quantize.smallest import Curve, Tried, best_size, next_size

SIZES = np.geomspace(100e6, 400e6, 129).round().astype(int).tolist()
CURVE = Curve(SIZES, [(100e6 / size) ** 5 for size in SIZES])


def search(kl, max_kl=None, least_for_tasks=0):
    tried = []
    for left in range(len(TRIALS), 0, -1):
        if size := next_size(CURVE, tried, max_kl, left):
            assert size not in [each.size for each in tried]
            missed = {"max_kl": max_kl is not None and kl(size) > max_kl, "max_task_drop": size < least_for_tasks}
            tried.append(Tried(size, kl(size), [name for name, is_missed in missed.items() if is_missed]))
    return best_size(tried), tried


@pytest.mark.parametrize("factor", [0.3, 1, 3])
@pytest.mark.parametrize("floor", [0, 0.004])
@pytest.mark.parametrize("max_kl", [0.01, 0.05, 0.2])
def test_a_kl_is_met_within_a_few_percent_of_the_least_size_though_the_prediction_is_off(factor, floor, max_kl):
    def kl(size):
        return factor * (100e6 / size) ** 5 + floor

    size, tried = search(kl, max_kl)
    assert kl(size) <= max_kl and size <= 1.03 * min(each for each in SIZES if kl(each) <= max_kl)
    assert floor or len(tried) <= 3


@pytest.mark.parametrize("least", [0, 120e6, 190e6, 260e6, 399e6])
@pytest.mark.parametrize("max_kl", [None, 10])
def test_a_task_budget_is_met_by_halving(least, max_kl):
    size, _ = search(lambda size: (100e6 / size) ** 5, max_kl, least)
    assert least <= size <= 1.19 * max(least, SIZES[0])
    assert least or size == SIZES[0]


def test_where_nothing_will_do_the_largest_is_tried_and_given():
    assert search(lambda size: 1, max_kl=1e-9)[0] == search(lambda size: 0, least_for_tasks=1e12)[0] == SIZES[-1]
    assert len(search(lambda size: 1, max_kl=1e-9)[1]) == 1


def test_the_predicted_curve_is_near_the_loss_of_the_mix_that_is_chosen():
    random = np.random.default_rng(0)
    choices = {
        str(item): [Choice(str(bits), 100 * bits, scale / 4**bits) for bits in (2, 3, 4, 6, 8)]
        for item, scale in enumerate(random.lognormal(size=80))
    }
    sizes = np.array([16_000, 25_000, 40_000, 64_000])
    exact = [sum(each.loss for each in least_loss(choices, size).values()) for size in sizes]
    assert least_losses(choices, sizes) == pytest.approx(exact, rel=0.02)

import itertools

import numpy as np
import pytest

from weightsmith.quantize.knapsack import Choice, least_loss

BLOCK_BYTES = (66, 74, 82, 84, 98, 110, 110, 136, 144, 144, 176, 210, 272)


def totals(mix):
    return sum(each.size for each in mix), sum(each.loss for each in mix)


@pytest.mark.parametrize("seed", range(8))
def test_it_finds_what_trying_every_mix_does(seed):
    """With ties, choices that are larger and worse, and items that have only one."""
    draw = np.random.default_rng(seed).integers
    choices = {
        str(item): [Choice(str(n), int(draw(1, 60)), float(draw(0, 40))) for n in range(draw(1, 6))]
        for item in range(6)
    }
    mixes = [totals(mix) for mix in itertools.product(*choices.values())]
    for size in range(min(mixes)[0], max(mixes)[0] + 8, 7):
        found = least_loss(choices, size)
        assert list(found) == list(choices) and all(found[item] in choices[item] for item in choices)
        taken, loss = totals(found.values())
        assert (loss, taken) == min((other_loss, other) for other, other_loss in mixes if other <= size)


def like_a_model(seed, layers):
    """Items whose loss falls fourfold with each bit, and one of them as large as an embedding."""
    random = np.random.default_rng(seed)
    choices = {}
    for item, blocks in enumerate([576, *[9, 3, 3, 9, 18, 18, 18] * layers]):
        weight = blocks * random.lognormal(0, 1.5)
        losses = [weight * random.uniform(0.8, 1.2) / 4 ** (size / 32) for size in BLOCK_BYTES]
        choices[str(item)] = [Choice("", blocks * size, loss) for size, loss in zip(BLOCK_BYTES, losses, strict=True)]
    return choices


def least_for_each_size(choices, most):
    """The textbook's table, with an entry for every number of bytes."""
    table = np.zeros(most + 1)
    for own in choices.values():
        table = np.min([np.append(np.full(each.size, np.inf), table + each.loss)[: most + 1] for each in own], axis=0)
    return table


@pytest.mark.parametrize("beam", [64, 4096])
def test_a_full_beam_still_finds_the_best_mix_of_a_model_and_fills_the_room(beam):
    choices = like_a_model(0, layers=8)
    least = sum(own[0].size for own in choices.values())
    best = least_for_each_size(choices, 2 * least)
    for size in (least, least * 5 // 4, least * 3 // 2, 2 * least):
        taken, loss = totals(least_loss(choices, size, beam).values())
        assert size * 0.999 < taken <= size
        assert loss == pytest.approx(best[size], rel=1e-3 if beam == 64 else 1e-12)


def test_nothing_to_choose():
    assert least_loss({}, 0) == {}

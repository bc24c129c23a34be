"""Has a model write its own calibration text: many short texts at once, from varied openings."""

from collections import deque
from collections.abc import Collection, Iterator
from concurrent.futures import Executor
from contextlib import nullcontext
from typing import Any

import numpy as np

from weightsmith.base.step import Progress
from weightsmith.model.tensors import F32, Array
from weightsmith.running.attention import sharing_texts
from weightsmith.running.cache import cache_in_files
from weightsmith.running.runner import Runner, refuse_non_finite
from weightsmith.running.workers import Workers

TEXT_TOKENS = 128
# All weights are read once for each token of these.
TEXTS_A_ROUND = 128
SEED = 0


def write_texts(
    runner: Runner, openings: Iterator[list[int]], tokens: int, stop_ids: Collection[int], pool: Workers
) -> list[list[int]]:
    """Samples at least `tokens` at temperature 1. A text that ends early goes on with the next opening."""
    length = min(TEXT_TOKENS, runner.context or TEXT_TOKENS)
    wanted, random = -(-tokens // length), np.random.default_rng(SEED)
    progress = Progress("writing the calibration text", -(-wanted // TEXTS_A_ROUND) * length)
    texts: list[list[int]] = []
    while count := min(wanted - len(texts), TEXTS_A_ROUND):
        ids, waiting = np.empty((count, length), np.int64), [deque(next(openings)) for _ in range(count)]
        ids[:, 0] = [each.popleft() for each in waiting]
        with (
            runner.sharing_products(pool),
            sharing_texts(pool) if runner.products.device == "cpu" else nullcontext(),
            runner.generating(),
            cache_in_files(runner) as empty,
        ):
            cache = empty
            for position in range(1, length):
                output = runner.module(input_ids=runner.placed(ids[:, [position - 1]]), cache=cache, use_cache=True)
                cache = output.cache if empty is None else empty
                sampled = _draw(output.logits[:, -1], random.random(count), pool)
                for text, opening in enumerate(waiting):
                    if opening:
                        ids[text, position] = opening.popleft()
                    else:
                        ids[text, position] = sampled[text]
                        if sampled[text] in stop_ids:
                            opening.extend(next(openings))
                progress.advance()
        texts += ids.tolist()
    return texts


def _draw(logits: Any, draws: Array, pool: Executor) -> list[int]:
    """Returns for each row the token in whose share of the probability its random number falls."""

    def draw_one(row: Any, draw: float) -> int:
        sums = row.softmax(dim=0).cumsum(dim=0).numpy()
        refuse_non_finite(sums[-1:])
        return int(np.searchsorted(sums, F32.type(draw) * sums[-1]))

    # A GPU's running sums differ from one run to the next.
    return list(pool.map(draw_one, logits.cpu(), draws))

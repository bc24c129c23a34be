"""Has a model write many short texts at once. Their KV caches lie in files, so memory does not grow with depth."""

from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from weightsmith.base.errors import UserError
from weightsmith.base.step import Progress
from weightsmith.model.names import EMBEDDING, HEAD
from weightsmith.model.tensors import F32, Array, widened
from weightsmith.quantize.layerwise import Layerwise

TEXT_TOKENS = 128
TEXTS_A_BATCH = 64
# All weights are read once for each token of these.
TEXTS_A_ROUND = 128
SEED = 0

Sampler = Callable[[Array, int, Array], Array]
"""Takes each text's last id, their position, and a random number for each. Gives the next ids."""


class _FileCache:
    """As much of transformers' `Cache` as a layer uses."""

    def __init__(self, path: Path, decoder: Layerwise) -> None:
        self._path, self._decoder = path, decoder

    def update(self, keys: Any, values: Any, layer: int, **_: Any) -> tuple[Any, Any]:
        """Appends one token, since a write within a mapped file would send all of it to the disk again."""
        file, token = self._path.with_suffix(f".{layer}"), torch.stack([keys, values])[:, :, :, 0].cpu().numpy()
        with file.open("ab") as handle:
            handle.write(token.tobytes())
        held = self._decoder.placed(np.memmap(file, F32, "r+").reshape(-1, *token.shape)).permute(1, 2, 3, 0, 4)
        return held[0], held[1]


def write_texts(
    decoder: Layerwise, openings: Iterator[list[int]], tokens: int, scratch: Path, pool: Executor
) -> list[list[int]]:
    def start_round(count: int) -> Sampler:
        for file in scratch.glob("cache-*"):
            file.unlink()
        batches = np.array_split(np.arange(count), -(-count // TEXTS_A_BATCH))
        caches = [_FileCache(scratch / f"cache-{number}", decoder) for number in range(len(batches))]

        def sample(ids: Array, position: int, draws: Array) -> Array:
            states = _last_states(decoder, [ids[batch, None] for batch in batches], caches, position, pool)
            return np.concatenate(list(pool.map(partial(_sample, decoder), states, [draws[each] for each in batches])))

        return sample

    length = decoder.longest_text(TEXT_TOKENS)
    return sample_texts(start_round, TEXTS_A_ROUND, length, openings, tokens, decoder.model.stop_ids)


def sample_texts(
    start_round: Callable[[int], Sampler],
    most_at_once: int,
    length: int,
    openings: Iterator[list[int]],
    tokens: int,
    stop_ids: Collection[int],
) -> list[list[int]]:
    """Samples at temperature 1. A text that ends early goes on with the next opening."""
    wanted, random = -(-tokens // length), np.random.default_rng(SEED)
    texts: list[list[int]] = []
    progress = Progress("writing the calibration text", -(-wanted // most_at_once) * length)
    while count := min(wanted - len(texts), most_at_once):
        sample = start_round(count)
        ids, waiting = np.empty((count, length), np.int64), [deque(next(openings)) for _ in range(count)]
        ids[:, 0] = [each.popleft() for each in waiting]
        for position in range(length - 1):
            sampled = sample(ids[:, position], position, random.random(count))
            for text, opening in enumerate(waiting):
                if opening:
                    ids[text, position + 1] = opening.popleft()
                else:
                    ids[text, position + 1] = sampled[text]
                    if sampled[text] in stop_ids:
                        opening.extend(next(openings))
            progress.advance()
        texts += ids.tolist()
    return texts


def _last_states(
    decoder: Layerwise, ids: list[Array], caches: list[_FileCache], position: int, pool: Executor
) -> list[Any]:
    rotation, states = decoder.rotation(position, position + 1), list(map(decoder.embed, ids))

    def through(layer: Any, state: Any, cache: _FileCache) -> Any:
        return layer(state, position_embeddings=rotation, cache=cache)

    for number in range(decoder.model.spec.layers):
        with decoder.held(f"layers.{number}", pool) as layer:
            states = list(pool.map(partial(through, layer), states, caches))
    with decoder.held("norm", pool) as norm:
        return [norm(state)[:, 0] for state in states]


def _sample(decoder: Layerwise, states: Any, draws: Array) -> Array:
    head = decoder.model.tensors[EMBEDDING if decoder.model.spec.tied else HEAD]
    logits = torch.cat([states @ decoder.placed(widened(head.read(*span))).T for span in head.spans()], dim=1)
    return drawn(logits, draws)


def drawn(logits: Any, draws: Array) -> Array:
    # A GPU's running sums differ from one run to the next.
    sums = logits.softmax(dim=1).cpu().cumsum(dim=1).numpy()
    if not np.isfinite(sums[:, -1]).all():
        raise UserError("The source itself gives non-finite logits in float32. Use another checkpoint.")
    return np.array([np.searchsorted(row, F32.type(draw) * row[-1]) for row, draw in zip(sums, draws, strict=True)])

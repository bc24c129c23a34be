"""Has a model write many short texts at once. Their KV caches lie in files, so memory does not grow with depth."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from weightsmith.errors import UserError
from weightsmith.model.spec import EMBEDDING, HEAD
from weightsmith.model.tensors import F32, Array, widened
from weightsmith.quantize.layerwise import Layerwise
from weightsmith.step import Progress

TEXT_TOKENS = 128
TEXTS_A_BATCH = 64
# All weights are read once for each token of these.
TEXTS_A_ROUND = 128
SEED = 0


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
    """Samples at temperature 1. A text that ends early goes on with the next opening."""
    length, random = decoder.longest_text(TEXT_TOKENS), np.random.default_rng(SEED)
    wanted = -(-tokens // length)
    texts: list[list[int]] = []
    progress = Progress("writing the calibration text", -(-wanted // TEXTS_A_ROUND) * length)
    while count := min(wanted - len(texts), TEXTS_A_ROUND):
        batches = np.array_split(np.arange(count), -(-count // TEXTS_A_BATCH))
        caches = [_FileCache(scratch / f"cache-{number}", decoder) for number in range(len(batches))]
        ids, waiting = np.empty((count, length), np.int64), [deque(next(openings)) for _ in range(count)]
        ids[:, 0] = [each.popleft() for each in waiting]
        for position in range(length - 1):
            states = _last_states(decoder, [ids[batch, position, None] for batch in batches], caches, position, pool)
            draws = [random.random(len(batch)) for batch in batches]
            sampled = np.concatenate(list(pool.map(partial(_sample, decoder), states, draws)))
            for text, opening in enumerate(waiting):
                if opening:
                    ids[text, position + 1] = opening.popleft()
                else:
                    ids[text, position + 1] = sampled[text]
                    if sampled[text] in decoder.model.stop_ids:
                        opening.extend(next(openings))
            progress.advance()
        texts += ids.tolist()
        for file in scratch.glob("cache-*"):
            file.unlink()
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
    # A GPU's running sums differ from one run to the next.
    sums = logits.softmax(dim=1).cpu().cumsum(dim=1).numpy()
    if not np.isfinite(sums[:, -1]).all():
        raise UserError("The source itself gives non-finite logits in float32. Use another checkpoint.")
    return np.array([np.searchsorted(row, F32.type(draw) * row[-1]) for row, draw in zip(sums, draws, strict=True)])

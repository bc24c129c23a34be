"""An embedding model's vectors, and how far two models' are apart."""

from typing import TYPE_CHECKING

import numpy as np

from weightsmith.evaluate.metrics.logits import Logits

if TYPE_CHECKING:
    from weightsmith.running.runner import Runner

# ggml takes GELU from a float16 table, which costs under 1e-6. Another pooling gives 0.9 or less.
SAME_MODEL_COSINE = 0.99999


def pooled_vector(runner: "Runner", ids: list[int], pooling: str) -> Logits:
    """Returns a passage's embedding, before any normalisation."""
    states = runner.module(input_ids=runner.placed([ids])).last_hidden_state[0].cpu().numpy()
    pooled: Logits = {"mean": states.mean(axis=0), "cls": states[0], "lasttoken": states[-1]}[pooling]
    return pooled


def cosines(wanted: Logits, found: Logits) -> Logits:
    """Returns the cosine of each pair of rows. Vectors of another length, or with no direction, count as unrelated."""
    if wanted.shape != found.shape:
        return np.zeros(len(wanted))
    first, second = wanted.astype(np.float64), found.astype(np.float64)
    with np.errstate(all="ignore"):
        values = (first * second).sum(axis=1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)
    finite: Logits = np.where(np.isfinite(values), values, 0)
    return finite

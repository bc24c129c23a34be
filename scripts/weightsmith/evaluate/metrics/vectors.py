"""How far two embedding models' vectors are apart."""

import numpy as np

from weightsmith.evaluate.metrics.logits import Logits

# ggml takes GELU from a float16 table, which costs under 1e-6. Another pooling gives 0.9 or less.
SAME_MODEL_COSINE = 0.99999


def cosines(wanted: Logits, found: Logits) -> Logits:
    """Returns the cosine of each pair of rows. Vectors of another length, or with no direction, count as unrelated."""
    if wanted.shape != found.shape:
        return np.zeros(len(wanted))
    first, second = wanted.astype(np.float64), found.astype(np.float64)
    with np.errstate(all="ignore"):
        values = (first * second).sum(axis=1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)
    finite: Logits = np.where(np.isfinite(values), values, 0)
    return finite

"""What sentence-transformers makes of texts."""

import sys
from unittest.mock import MagicMock

import transformers.modeling_utils  # noqa: F401  (before the stand-ins, which it would take for the packages)

# It imports these for training and evaluation.
for name in ("scipy", "scipy.sparse", "scipy.stats", "sklearn", "sklearn.metrics", "sklearn.metrics.pairwise"):
    sys.modules[name] = MagicMock()


def answer(folder, texts):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(folder, device="cpu").encode(texts).tolist()

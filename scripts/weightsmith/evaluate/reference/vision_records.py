"""What the reference and libmtmd each make of the picture."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

FILE = "vision.npz"
Embeddings = npt.NDArray[Any]
"""By slice, query and dimension."""


@dataclass(frozen=True)
class ExpectedVision:
    picture: npt.NDArray[np.uint8]
    embeddings: Embeddings
    """With llama.cpp's positions for the patches."""
    own_embeddings: Embeddings
    """Of the first slice, with the positions that the model's own code gives them."""

    def save(self, folder: Path) -> None:
        np.savez(folder / FILE, **vars(self))


@dataclass(frozen=True)
class ObservedVision:
    prompt: npt.NDArray[np.int64]
    """The ids that stand for the picture. Each slice is one negative number: minus its count of tokens."""
    embeddings: Embeddings

    def save(self, folder: Path) -> None:
        np.savez(folder / FILE, **vars(self))


def read_expected_vision(folder: Path) -> ExpectedVision:
    return ExpectedVision(**np.load(folder / FILE))


def read_observed_vision(folder: Path) -> ObservedVision:
    return ObservedVision(**np.load(folder / FILE))


def relative_error(wanted: Embeddings, found: Embeddings) -> float:
    """The RMS error over the RMS."""
    return float(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))

"""What the reference and libmtmd each make of a picture: for MiniCPM-V, and for the models that transformers has."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

if TYPE_CHECKING:
    # An engine's image may have Python 3.10.
    from typing import Self

FILE = "vision.npz"
PICTURES_FILE = "pictures.npz"
IMAGE_MARK = "<the image>"
# The relative error of image embeddings. float16 weights give under 0.001, and a fault in the wiring 0.1 or more.
MOST_ERROR = 0.03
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
        """Writes the arrays, for `read_expected_vision`."""
        np.savez(folder / FILE, **vars(self))


@dataclass(frozen=True)
class ObservedVision:
    prompt: npt.NDArray[np.int64]
    """The ids that stand for the picture. Each slice is one negative number: minus its count of tokens."""
    embeddings: Embeddings

    def save(self, folder: Path) -> None:
        """Writes the arrays, for `read_observed_vision`."""
        np.savez(folder / FILE, **vars(self))


class _Pictures:
    def save(self, folder: Path) -> None:
        np.savez(folder / PICTURES_FILE, **vars(self))

    @classmethod
    def read(cls, folder: Path) -> "Self":
        return cls(**np.load(folder / PICTURES_FILE))


@dataclass(frozen=True)
class ExpectedPictures(_Pictures):
    pictures: npt.NDArray[np.uint8]
    """One of a single colour, which no resampling changes, and one with a pattern."""
    embeddings: Embeddings
    """By picture, token and dimension. Of a picture in tiles, the first tile's."""
    text: npt.NDArray[np.str_]
    """A chat prompt with IMAGE_MARK in it."""
    prompt: npt.NDArray[np.int64]
    """Its ids, with each run of image tokens as minus their count. Empty where transformers can't make them."""


@dataclass(frozen=True)
class ObservedPictures(_Pictures):
    prompt: npt.NDArray[np.int64]
    """With llama.cpp's default resolution."""
    embeddings: Embeddings
    """By picture, slice, token and dimension."""


def read_expected_vision(folder: Path) -> ExpectedVision:
    """Reads MiniCPM-V's picture and embeddings from the reference's folder."""
    return ExpectedVision(**np.load(folder / FILE))


def read_observed_vision(folder: Path) -> ObservedVision:
    """Reads what libmtmd made of MiniCPM-V's picture."""
    return ObservedVision(**np.load(folder / FILE))


def relative_error(wanted: Embeddings, found: Embeddings) -> float:
    """Returns the RMS of the error over the RMS of the wanted values."""
    return float(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))

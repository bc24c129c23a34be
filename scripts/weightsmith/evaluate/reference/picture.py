"""The image that the gate shows a model: two slices side by side, of a size that nobody has to resample."""

import math

import numpy as np
import numpy.typing as npt

from weightsmith.base.errors import UserError

Pixels = npt.NDArray[np.uint8]
SLICES = 2
# Upright, so that rows can't be taken for columns, and near enough to a square that two make a grid of 2 by 1.
HEIGHT_OVER_WIDTH = (1.2, 1.38)


def fitted(width: float, height: float, slice_size: int, patch: int) -> tuple[int, int]:
    """Returns the size that a slice is given: about the square of `slice_size` in pixels, in whole patches."""
    rows = int(slice_size / math.sqrt(width / height))
    columns = int(rows * width / height)
    return max(round(columns / patch), 1) * patch, max(round(rows / patch), 1) * patch


def picture(slice_size: int, patch: int) -> Pixels:
    """Draws waves with noise on them, as rows, columns and colours."""
    sides = range(patch, 2 * slice_size, patch)
    upright = ((w, h) for w in sides for h in sides if HEIGHT_OVER_WIDTH[0] <= h / w <= HEIGHT_OVER_WIDTH[1])
    size = next((size for size in upright if fitted(*size, slice_size, patch) == size), None)
    if size is None:
        raise UserError(f"config.json: a slice of {slice_size} pixels is too small for the gate. Correct `image_size`.")
    rows, columns, colours = np.indices((size[1], SLICES * size[0], 3))
    # Integers alone, so that every machine draws the same.
    waves = np.abs((rows * (colours + 1) + columns * (3 - colours) + rows * columns // 256) % 384 - 192)
    pixels: Pixels = (waves + np.random.default_rng(0).integers(0, 64, waves.shape)).astype(np.uint8)
    return pixels

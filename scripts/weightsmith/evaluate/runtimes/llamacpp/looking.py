"""Shows the reference's pictures to a projector."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from weightsmith.evaluate.reference.picture import picture
from weightsmith.evaluate.reference.vision_records import (
    IMAGE_MARK,
    PICTURES_FILE,
    Embeddings,
    ExpectedPictures,
    ObservedPictures,
    ObservedVision,
    read_expected_vision,
)
from weightsmith.evaluate.runtimes.llamacpp.library import Runtime
from weightsmith.model.gguf.projector import find_projector

# mtmd.py is imported only for a projector, since it loads a library that only a vision model's image has.
if TYPE_CHECKING:
    from weightsmith.evaluate.runtimes.llamacpp.mtmd import Projector

# The reference has the first tile, and llama.cpp may put an overview before that.
SLICES_SEEN = 2
# In pixels: about the side of half of an engine's picture, and a number that divides it.
GLANCE_SIZES = (112, 14)


def glance(runtime: Runtime, folder: Path) -> Embeddings | None:
    """Returns what the folder's projector, if it has one, makes of a fixed picture's first slice."""
    if not (path := find_projector(folder)):
        return None
    from weightsmith.evaluate.runtimes.llamacpp.mtmd import Projector

    with closing(Projector(runtime, path)) as projector:
        return projector.embed(projector.prompt(picture(*GLANCE_SIZES)).slices[0])


def look(runtime: Runtime, path: Path, reference: Path) -> ObservedVision | ObservedPictures:
    """Returns the ids and embeddings that a projector makes of the reference's pictures."""
    from weightsmith.evaluate.runtimes.llamacpp.mtmd import MARKER, Projector

    with closing(Projector(runtime, path)) as projector:
        if not (reference / PICTURES_FILE).exists():
            return projector.see(read_expected_vision(reference).picture)
        expected = ExpectedPictures.read(reference)
        usual = projector.prompt(expected.pictures[0], str(expected.text).replace(IMAGE_MARK, MARKER)).ids
        rows = expected.embeddings.shape[1]
        if -rows in usual:
            return _observed(projector, expected, usual)
    with closing(Projector(runtime, path, rows)) as projector:
        return _observed(projector, expected, usual)


def _observed(projector: "Projector", expected: ExpectedPictures, usual: list[int]) -> ObservedPictures:
    seen = [
        [projector.embed(each) for each in projector.prompt(pixels).slices[:SLICES_SEEN]]
        for pixels in expected.pictures
    ]
    # An overview of another size than the tiles can't be the reference's tile.
    alike = [[each for each in slices if each.shape == slices[-1].shape] for slices in seen]
    return ObservedPictures(np.array(usual), np.array(alike))

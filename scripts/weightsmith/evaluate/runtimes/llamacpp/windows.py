"""Which file and which texts llama.cpp is given, and in what parts."""

import math
from pathlib import Path

import numpy as np

from weightsmith.evaluate.reference.expected import Expected, Window
from weightsmith.evaluate.runtimes.llamacpp.library import allocated
from weightsmith.model.gguf.projector import PROJECTOR_PREFIX


def model_file(folder: Path) -> Path:
    """Returns the model's GGUF, or the first of its parts."""
    return min(path for path in folder.glob("*.gguf") if not path.name.startswith(PROJECTOR_PREFIX))


def context_for(window: Window) -> int:
    """Returns the context that llama.cpp sets aside for a text."""
    return allocated(window.start + len(window.ids))


def usable_windows(expected: Expected) -> list[Window]:
    """Leaves out the texts that would get LongRoPE's long factors too early, since those go by the context's size."""
    short = expected.settings["short_context"]
    return [window for window in expected.windows if not short or window.start or context_for(window) <= short]


def parts_of(window: Window, most: int) -> list[list[int]]:
    """Cuts a text's positions into parts of equal lengths, so that none is too short for a product in float32."""
    return [part.tolist() for part in np.array_split(np.arange(len(window.ids)), math.ceil(len(window.ids) / most))]

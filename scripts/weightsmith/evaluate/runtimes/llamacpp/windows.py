"""Which file and which texts llama.cpp is given, and in what parts."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from weightsmith.evaluate.reference.expected import Expected, Window
from weightsmith.evaluate.runtimes.llamacpp.library import Runtime, Token
from weightsmith.evaluate.runtimes.observed import Sample, sample_of
from weightsmith.model.gguf.cache import allocated
from weightsmith.model.gguf.projector import PROJECTOR_PREFIX

# Enough that the sampled rows among them make a product in float32.
SAMPLED_AT_ONCE = 512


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


def sample_logits(
    runtime: Runtime, expected: Expected, activations: Callable[[Window], str], folder: Path, **settings: Any
) -> list[Sample]:
    """Saves some logits of each of the short reference's texts that llama.cpp can run.

    `activations` names the type that a text is computed in, and `settings` are those of its context.
    """
    samples = []
    for window in usable_windows(expected):
        sample, parts = sample_of(window, activations(window)), parts_of(window, SAMPLED_AT_ONCE)
        with runtime.context(context_for(window), len(parts[0]), **settings) as context:
            batches = ([Token(window.ids[n], window.start + n, n in sample.rows) for n in part] for part in parts)
            logits = np.concatenate([runtime.decode_tokens(context, batch).copy() for batch in batches])
        samples.append(sample.save(logits, folder))
    return samples

"""libmtmd's prompt and embeddings for images, overview included."""

from pathlib import Path

import numpy as np

from weightsmith.evaluate.runtimes.llamacpp.library import Runtime
from weightsmith.evaluate.runtimes.llamacpp.mtmd import Projector


def answer(model, projector, images):
    runtime = Runtime(Path(model), 1, exact=True)
    seen = (Projector(runtime, Path(projector)).see(np.load(image), with_overview=True) for image in images)
    return [each.embeddings.tolist() for each in seen]

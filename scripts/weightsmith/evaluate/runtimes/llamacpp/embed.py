"""The step that runs an embedding model's or reranker's conversion in llama.cpp before any rounding."""

from contextlib import closing

import numpy as np

from weightsmith.base.step import Job, Progress
from weightsmith.evaluate.reference.expected import VECTORS, read_expected
from weightsmith.evaluate.runtimes.llamacpp.streaming import open_conversion


def run(job: Job) -> None:
    """Writes a float32 vector for each of the reference's passages."""
    windows, vectors = read_expected(job.inputs / "reference").windows, []
    progress = Progress("running in llama.cpp", len(windows))
    with closing(open_conversion(job)) as runtime:
        for window in windows:
            vectors.append(runtime.embed(window.ids))
            progress.advance()
    np.save(job.output / VECTORS, vectors)

"""The step that runs an embedding model's or reranker's conversion in llama.cpp before any rounding."""

from contextlib import closing

import numpy as np

from weightsmith.base.step import Job
from weightsmith.evaluate.reference.expected import CHECKED_PASSAGES, VECTORS, read_expected
from weightsmith.evaluate.runtimes.llamacpp.observe import read_texts
from weightsmith.evaluate.runtimes.llamacpp.streaming import open_conversion
from weightsmith.model.gguf.converted import COMPUTED_FILE
from weightsmith.model.tensor_map import MAP


def run(job: Job) -> None:
    """Writes a float32 vector for each of the reference's first passages, and how llama.cpp reads texts."""
    expected = read_expected(job.inputs / "reference")
    with closing(open_conversion(job)) as runtime:
        read_texts(runtime, job.inputs / MAP / COMPUTED_FILE, expected, job.scratch).save(job.output)
        np.save(job.output / VECTORS, [runtime.embed(window.ids) for window in expected.windows[:CHECKED_PASSAGES]])

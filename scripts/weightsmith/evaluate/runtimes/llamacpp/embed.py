"""The step that runs an embedding model's GGUF file in llama.cpp, and writes down its token ids and vectors."""

from contextlib import closing

import numpy as np

from weightsmith.base.step import Job, Progress
from weightsmith.evaluate.reference.expected import VECTORS, read_expected
from weightsmith.evaluate.runtimes.llamacpp.library import Runtime
from weightsmith.evaluate.runtimes.observed import EXACT, Observed


def run(job: Job) -> None:
    """Writes the ids of the probe strings, and each passage's vector."""
    (path,), expected = job.inputs.glob("*/*.gguf"), read_expected(job.inputs / "reference")
    progress, vectors = Progress("running in llama.cpp", len(expected.windows)), []
    # The artifact with the settings that users run.
    with closing(Runtime(path, job.threads, exact=path.parent.name == EXACT)) as runtime:
        token_ids = {text: runtime.tokenize(text) for text in expected.token_ids}
        for window in expected.windows:
            vectors.append(runtime.embed(window.ids))
            progress.advance()
    np.save(job.output / VECTORS, vectors)
    Observed(token_ids, [], [], []).save(job.output)

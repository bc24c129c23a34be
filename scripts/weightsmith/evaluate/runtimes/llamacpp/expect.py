"""The step that computes what a llama.cpp engine must give: what its GGUF gives on a CPU, in float32.

The gate has held that same computation against transformers, and it serves for every architecture.
"""

from contextlib import closing

from weightsmith.base.step import Job
from weightsmith.evaluate.reference.expected import read_expected
from weightsmith.evaluate.runtimes.engines.records import EXPECTED_TOKENS, Expectation
from weightsmith.evaluate.runtimes.llamacpp.library import Runtime
from weightsmith.evaluate.runtimes.llamacpp.looking import glance
from weightsmith.model.gguf.cache import allocated
from weightsmith.model.gguf.names import MODEL_FILE

ORACLE = "the same file on a CPU with float32 activations"


def run(job: Job) -> None:
    """Writes the file's logits on the start of the first text, and what its projector makes of a picture."""
    folder, ids = job.inputs / "artifact", read_expected(job.inputs / "reference").windows[0].ids[:EXPECTED_TOKENS]
    with closing(Runtime(folder / MODEL_FILE, job.threads, exact=True)) as runtime:
        with runtime.context(allocated(len(ids)), len(ids)) as context:
            logits = runtime.decode(context, ids, 0).copy()
        Expectation(ids, logits, [], ORACLE, glance(runtime, folder)).save(job.output)

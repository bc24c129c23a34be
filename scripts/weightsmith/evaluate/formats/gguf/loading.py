"""Loads the file that is being judged in llama.cpp."""

from contextlib import closing
from dataclasses import replace

from weightsmith.base.jsonfiles import Json
from weightsmith.base.step import Job
from weightsmith.evaluate.checks.exact import EXACT_OBSERVED
from weightsmith.evaluate.reference.expected import Expected
from weightsmith.evaluate.runtimes.llamacpp.library import Runtime
from weightsmith.evaluate.runtimes.llamacpp.looking import look
from weightsmith.evaluate.runtimes.llamacpp.observe import read_texts
from weightsmith.evaluate.runtimes.observed import Observed, read_observed
from weightsmith.model.gguf.names import MODEL_FILE
from weightsmith.model.gguf.projector import find_projector

# All that llama.cpp takes a vocabulary and a template from. Some tokenizers' rules go by the model's name.
TEXT_KEYS = ("tokenizer.", "general.name", "general.architecture")


def observe_file(job: Job, stated: Json, converted: Json, expected: Expected) -> Observed:
    """Returns how llama.cpp reads texts with the file, and leaves what any projector sees in the scratch folder.

    Takes the keys of the file and of the unrounded conversion. Where they agree, no text is read a second time.
    """
    folder = job.inputs / "artifact"
    with closing(Runtime(folder / MODEL_FILE, job.threads, exact=True)) as runtime:
        if all(stated.get(key) == converted.get(key) for key in {*stated, *converted} if key.startswith(TEXT_KEYS)):
            observed = read_observed(job.inputs / EXACT_OBSERVED)
        else:
            observed = read_texts(runtime, folder / MODEL_FILE, expected, job.scratch)
        if projector := find_projector(folder):
            look(runtime, projector, job.inputs / "reference").save(job.scratch)
        return replace(observed, sliding_window=runtime.sliding_window)

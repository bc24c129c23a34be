"""The step that loads a GGUF file in llama.cpp and writes down how it reads texts, chats and pictures."""

from contextlib import closing
from functools import partial

from weightsmith.base.jsonfiles import Json
from weightsmith.base.step import Job
from weightsmith.evaluate.reference.expected import Window, read_expected
from weightsmith.evaluate.runtimes.clock import on_fixed_day
from weightsmith.evaluate.runtimes.llamacpp.library import Runtime
from weightsmith.evaluate.runtimes.llamacpp.looking import look
from weightsmith.evaluate.runtimes.llamacpp.server import chat_prompts
from weightsmith.evaluate.runtimes.llamacpp.windows import model_file, sample_logits
from weightsmith.evaluate.runtimes.observed import Observed
from weightsmith.model.gguf.projector import find_projector

# Below this size llama.cpp leaves BLAS for kernels that round the activations to 8 or 16 bits.
SMALLEST_FLOAT32_PRODUCT = 32


def run(job: Job) -> None:
    """Takes the file as `artifact`, or as `source`. A source also gives logits, since no conversion of it has."""
    is_source = (job.inputs / "source").exists()
    path = model_file(job.inputs / ("source" if is_source else "artifact"))
    expected, samples = read_expected(job.inputs / "reference"), []
    with closing(Runtime(path, job.threads, exact=True)) as runtime:
        if is_source:
            samples = sample_logits(runtime, expected, partial(_activations, expected.settings), job.output)
        token_ids = {text: runtime.tokenize(text) for text in expected.token_ids}
        stop_ids, window = runtime.stop_ids(), runtime.sliding_window
        if projector := find_projector(path.parent):
            look(runtime, projector, job.inputs / "reference").save(job.output)
    with on_fixed_day(job.scratch):
        # A reranker's probe is a query and a document, and no chat.
        chats = chat_prompts(path, [probe for probe in expected.chats if "messages" in probe], job.scratch)
    Observed(token_ids, stop_ids, chats, samples, sliding_window=window).save(job.output)


def _activations(settings: Json, window: Window) -> str:
    narrowest = min(settings["hidden_size"], settings["intermediate_size"], settings["kv_heads"] * settings["head_dim"])
    return "float32" if min(narrowest, len(window.ids)) >= SMALLEST_FLOAT32_PRODUCT else "int8"

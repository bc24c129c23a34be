"""How llama.cpp reads texts and chats, and the step that writes that down for a GGUF source."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from weightsmith.base.jsonfiles import Json
from weightsmith.base.step import Job
from weightsmith.evaluate.reference.expected import Expected, Window, read_expected
from weightsmith.evaluate.runtimes.clock import on_fixed_day
from weightsmith.evaluate.runtimes.llamacpp.chats import chat_prompts
from weightsmith.evaluate.runtimes.llamacpp.library import Runtime
from weightsmith.evaluate.runtimes.llamacpp.windows import model_file, sample_logits
from weightsmith.evaluate.runtimes.observed import Observed

# Below this size llama.cpp leaves BLAS for kernels that round the activations to 8 or 16 bits.
SMALLEST_FLOAT32_PRODUCT = 32


def run(job: Job) -> None:
    """Writes how llama.cpp reads a source that is a GGUF, and a sample of its logits."""
    path, expected = model_file(job.inputs / "source"), read_expected(job.inputs / "reference")
    with closing(Runtime(path, job.threads, exact=True)) as runtime:
        samples = sample_logits(runtime, expected, partial(_activations, expected.settings), job.output)
        replace(read_texts(runtime, path, expected, job.scratch), samples=samples).save(job.output)


def read_texts(runtime: Runtime, path: Path, expected: Expected, scratch: Path) -> Observed:
    """Returns the token ids, stop ids and chat prompts of a loaded model, whose keys are in the GGUF at `path`."""
    with on_fixed_day(scratch):
        # A reranker's probe is a query and a document, and no chat.
        chats = chat_prompts(path, [probe for probe in expected.chats if "messages" in probe])
    return Observed({text: runtime.tokenize(text) for text in expected.token_ids}, runtime.stop_ids(), chats, [])


def _activations(settings: Json, window: Window) -> str:
    narrowest = min(settings["hidden_size"], settings["intermediate_size"], settings["kv_heads"] * settings["head_dim"])
    return "float32" if min(narrowest, len(window.ids)) >= SMALLEST_FLOAT32_PRODUCT else "int8"

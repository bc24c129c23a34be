"""The step that runs a GGUF file in llama.cpp and writes down what it does."""

import math
import time
from collections.abc import Iterator
from contextlib import closing

import numpy as np

from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.reference.answers import Question, greedy_answer
from weightsmith.evaluate.reference.expected import Expected, Window, read_expected
from weightsmith.evaluate.runtimes.clock import on_fixed_day
from weightsmith.evaluate.runtimes.llamacpp.graph import EXACT_GELU
from weightsmith.evaluate.runtimes.llamacpp.library import Runtime
from weightsmith.evaluate.runtimes.llamacpp.looking import look
from weightsmith.evaluate.runtimes.llamacpp.rotations import rotations
from weightsmith.evaluate.runtimes.llamacpp.server import chat_prompts
from weightsmith.evaluate.runtimes.observed import (
    EXACT,
    GENERATED_TOKENS,
    Observed,
    ProcessorLoad,
    Sample,
    measure,
    note_speed,
    sample_of,
)
from weightsmith.model.gguf.projector import PROJECTOR_PREFIX, find_projector
from weightsmith.records.verdict import Figures
from weightsmith.step import Job

CONTEXT_STEP = 256
# Each takes two rows of logits in llama.cpp and one of the reference's: 1.5 MB with Llama 3's vocabulary.
MOST_TOKENS_AT_ONCE = 256
# Below this size llama.cpp leaves BLAS for kernels that round the activations to 8 or 16 bits.
SMALLEST_FLOAT32_PRODUCT = 32


def run(job: Job) -> None:
    path = min(path for path in job.inputs.glob("*/*.gguf") if not path.name.startswith(PROJECTOR_PREFIX))
    expected = read_expected(job.inputs / "reference")
    with closing(Runtime(path, job.threads, exact=True)) as runtime:
        token_ids = {text: runtime.tokenize(text) for text in expected.token_ids}
        stop_ids = runtime.stop_ids()
        quality, samples = _compare(runtime, expected, job)
        if path.parent.name == EXACT:
            # Nobody will use this file, so only its logits matter.
            Observed({}, [], [], quality, samples, [], rotations(runtime)).save(job.output)
            return
        if projector := find_projector(path.parent):
            look(runtime, projector, job.inputs / "reference").save(job.output)
    # With the settings that users run: a float16 cache, and activations rounded to the weights' type.
    with closing(Runtime(path, job.threads, exact=False)) as runtime:
        load = ProcessorLoad()
        finite, seconds = _generate(runtime, expected.windows[0].ids[:GENERATED_TOKENS])
        note_speed(seconds, job.threads, load)
        answers = [_answer(runtime, question) for question in expected.questions]
    with on_fixed_day(job.scratch):
        chats = chat_prompts(path, expected.chats, job.scratch)
    Observed(token_ids, stop_ids, chats, quality if finite else None, samples, answers).save(job.output)


def _allocated(window: Window) -> int:
    length = window.start + len(window.ids)
    return length + -length % CONTEXT_STEP


def _compare(runtime: Runtime, expected: Expected, job: Job) -> tuple[Figures | None, list[Sample]]:
    short = expected.settings["short_context"]
    # llama.cpp picks long rope's list by the context that it has allocated, and not by position.
    windows = [window for window in expected.windows if not short or window.start or _allocated(window) <= short]
    samples = []
    exactness = {"cb_eval": EXACT_GELU} if expected.has_gelu and (job.inputs / EXACT).exists() else {}

    def logits_of(window: Window) -> Iterator[Logits]:
        sample = sample_of(window, _activations(expected, len(window.ids)))
        kept: dict[int, Logits] = {}
        # Of equal lengths, so that none is too short for float32.
        parts = np.array_split(np.arange(len(window.ids)), math.ceil(len(window.ids) / MOST_TOKENS_AT_ONCE))
        with runtime.context(_allocated(window), len(parts[0]), **exactness) as context:
            for part in parts:
                logits = runtime.decode(context, window.ids[part[0] : part[-1] + 1], window.start + int(part[0]))
                kept |= {row: logits[row - part[0]].copy() for row in part.tolist() if row in sample.rows}
                yield logits
        if window is windows[0] or window.start:
            samples.append(sample.save(np.stack([kept[row] for row in sample.rows]), job.output))

    return measure(expected, windows, logits_of, job, "llama.cpp"), samples


def _activations(expected: Expected, tokens: int) -> str:
    settings = expected.settings
    if "hidden_size" not in settings:
        # A foreign decoder's logits are judged on its float32 file. An ungated GELU stays with ggml's table.
        return "tabulated GELU" if expected.has_gelu else "float32"
    narrowest = min(settings["hidden_size"], settings["intermediate_size"], settings["kv_heads"] * settings["head_dim"])
    return "float32" if min(narrowest, tokens) >= SMALLEST_FLOAT32_PRODUCT else "int8"


def _answer(runtime: Runtime, question: Question) -> list[int]:
    length = len(question.ids) + question.most_tokens
    with runtime.context(length + -length % CONTEXT_STEP, len(question.ids)) as context:
        return greedy_answer(question, lambda ids, position: runtime.decode(context, ids, position)[-1])


def _generate(runtime: Runtime, ids: list[int]) -> tuple[bool, list[float]]:
    """Decodes one token at a time. Returns whether all logits were finite, and the seconds for each."""
    finite, seconds = True, []
    with runtime.context(CONTEXT_STEP, len(ids)) as context:
        for position, id_ in enumerate(ids):
            started = time.perf_counter()
            logits = runtime.decode(context, [id_], position)
            seconds.append(time.perf_counter() - started)
            finite &= bool(np.isfinite(logits).all())
    return finite, seconds

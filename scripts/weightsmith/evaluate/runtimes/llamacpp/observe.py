"""The step that runs a GGUF file in llama.cpp and writes down what it does."""

import math
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial

import numpy as np

from weightsmith.base.step import Job
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.reference.expected import Expected, Window, read_expected
from weightsmith.evaluate.runtimes.clock import on_fixed_day
from weightsmith.evaluate.runtimes.llamacpp.graph import EXACT_GELU
from weightsmith.evaluate.runtimes.llamacpp.library import MOST_TOKENS_AT_ONCE, Runtime, Token, allocated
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

# Enough that the sampled rows among them make a product in float32.
SAMPLED_AT_ONCE = 512
# Below this size llama.cpp leaves BLAS for kernels that round the activations to 8 or 16 bits.
SMALLEST_FLOAT32_PRODUCT = 32


def run(job: Job) -> None:
    path = min(path for path in job.inputs.glob("*/*.gguf") if not path.name.startswith(PROJECTOR_PREFIX))
    expected = read_expected(job.inputs / "reference")
    short = expected.settings["short_context"]
    # llama.cpp picks long rope's list by the context that it has allocated, and not by position.
    windows = [window for window in expected.windows if not short or window.start or _allocated(window) <= short]
    with closing(Runtime(path, job.threads, exact=True)) as runtime:
        samples = [_sample(runtime, each, expected, job) for each in windows if each is windows[0] or each.start]
        is_finite = all(np.isfinite(sample.logits(job.output)).all() for sample in samples)
        if path.parent.name == EXACT:
            # Nobody will use this file, so only its logits matter.
            counted: Figures = {"tokens": sum(len(sample.rows) for sample in samples)}
            Observed({}, [], [], counted if is_finite else None, samples, [], rotations(runtime)).save(job.output)
            return
        token_ids = {text: runtime.tokenize(text) for text in expected.token_ids}
        stop_ids, window = runtime.stop_ids(), runtime.sliding_window
        if projector := find_projector(path.parent):
            look(runtime, projector, job.inputs / "reference").save(job.output)
        if expected.float32_activations:
            quality = measure(expected, windows, partial(_all_logits, runtime), job, "llama.cpp")
    with closing(Runtime(path, job.threads, exact=False)) as runtime:
        if not expected.float32_activations:
            quality = measure(expected, windows, partial(_all_logits, runtime), job, "llama.cpp")
        load = ProcessorLoad()
        generated, seconds = _generate(runtime, expected.windows[0].ids[:GENERATED_TOKENS])
        note_speed(seconds, job.threads, load)
        answers = [runtime.answer(question) for question in expected.questions]
    with on_fixed_day(job.scratch):
        chats = chat_prompts(path, expected.chats, job.scratch)
    figures = quality if is_finite and generated else None
    Observed(token_ids, stop_ids, chats, figures, samples, answers, sliding_window=window).save(job.output)


def _allocated(window: Window) -> int:
    return allocated(window.start + len(window.ids))


def _parts(window: Window, most: int) -> list[list[int]]:
    """Its positions, in parts of equal lengths, so that none is too short for float32."""
    return [part.tolist() for part in np.array_split(np.arange(len(window.ids)), math.ceil(len(window.ids) / most))]


def _all_logits(runtime: Runtime, window: Window) -> Iterator[Logits]:
    parts = _parts(window, MOST_TOKENS_AT_ONCE)
    with runtime.context(_allocated(window), len(parts[0])) as context:
        for part in parts:
            yield runtime.decode(context, window.ids[part[0] : part[-1] + 1], window.start + part[0])


def _sample(runtime: Runtime, window: Window, expected: Expected, job: Job) -> Sample:
    sample, parts = sample_of(window, _activations(expected, len(window.ids))), _parts(window, SAMPLED_AT_ONCE)
    exactness = {"cb_eval": EXACT_GELU} if expected.has_gelu and (job.inputs / EXACT).exists() else {}
    with runtime.context(_allocated(window), len(parts[0]), **exactness) as context:
        batches = ([Token(window.ids[n], window.start + n, n in sample.rows) for n in part] for part in parts)
        logits = np.concatenate([runtime.decode_tokens(context, batch).copy() for batch in batches])
    # The sample counts its rows from the end.
    return sample.save(logits[::-1], job.output)


def _activations(expected: Expected, tokens: int) -> str:
    settings = expected.settings
    if "hidden_size" not in settings:
        # A foreign decoder's logits are judged on its float32 file. An ungated GELU stays with ggml's table.
        return "tabulated GELU" if expected.has_gelu else "float32"
    narrowest = min(settings["hidden_size"], settings["intermediate_size"], settings["kv_heads"] * settings["head_dim"])
    return "float32" if min(narrowest, tokens) >= SMALLEST_FLOAT32_PRODUCT else "int8"


def _generate(runtime: Runtime, ids: list[int]) -> tuple[bool, list[float]]:
    """Decodes one token at a time. Returns whether all logits were finite, and the seconds for each."""
    finite, seconds = True, []
    with runtime.context(allocated(len(ids)), len(ids)) as context:
        for position, id_ in enumerate(ids):
            started = time.perf_counter()
            logits = runtime.decode(context, [id_], position)
            seconds.append(time.perf_counter() - started)
            finite &= bool(np.isfinite(logits).all())
    return finite, seconds

"""An artifact's quality, speed and sample answers. These need only its runtime, so they take anyone's file."""

from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np

from weightsmith.base.jsonfiles import read_json
from weightsmith.base.step import Job, Progress
from weightsmith.evaluate.metrics.answers import spelled
from weightsmith.evaluate.metrics.logits import Comparison, Logits
from weightsmith.evaluate.metrics.scores import score_figures
from weightsmith.evaluate.metrics.speed import GENERATED_TOKENS, ProcessorLoad, note_speed
from weightsmith.evaluate.metrics.vectors import cosines
from weightsmith.evaluate.reference.expected import Expected, read_expected, read_vectors
from weightsmith.evaluate.runtimes.adapter import Adapter
from weightsmith.model.description import describe
from weightsmith.model.names import CONFIG
from weightsmith.records.verdict import NO_REFERENCE, Answer, CheckFailed, Figures, Verdict, judging, not_finite

# Its job holds all cores so that no other runs beside it, but more threads than this only wait for the memory.
MOST_TIMED_THREADS = 16


class Loader(Protocol):
    def __call__(self, job: Job, *, exact: bool) -> Adapter:
        """Loads in/artifact. With `exact` a runtime that can keeps its activations in float32."""


def measure_quality(load: Loader, job: Job) -> None:
    """Writes a verdict with the size and the quality. Its only findings are that it does not run, or overflows."""
    expected = read_expected(job.inputs / "reference")
    with judging("ran", job.output) as verdict, closing(load(job, exact=expected.float32_activations)) as runtime:
        files = (path for path in (job.inputs / "artifact").rglob("*") if path.is_file())
        verdict.quality["size_bytes"] = sum(path.stat().st_size for path in files)
        verdict.level = runtime.level if expected.has_reference else NO_REFERENCE
        if job.params.get("embeds"):
            _measure_vectors(runtime, expected, job.inputs, verdict)
            return
        with ThreadPoolExecutor(job.threads) as pool:
            verdict.quality |= _quality(runtime, expected, job.inputs / "reference", pool)
        verdict.passed("finite logits", f"In {_where(runtime)}, on {verdict.quality['tokens']} tokens.")
        if job.params.get("with_samples"):
            verdict.answers = _answers(runtime, expected, job)


def answer_samples(load: Loader, job: Job) -> None:
    """Writes a verdict with the artifact's answers to the sample questions, beside the source's."""
    with judging("ran", job.output) as verdict, closing(load(job, exact=False)) as runtime:
        verdict.answers = _answers(runtime, read_expected(job.inputs / "reference"), job)


def measure_speed(load: Loader, job: Job) -> None:
    """Notes the tokens a second. They depend on no text, so the runtime is fed the vocabulary's first tokens."""
    spec = describe(read_json(job.inputs / "checkpoint" / CONFIG))
    # One less, since a runtime may stop at its context's end.
    limits = [limit - 1 for limit in (spec.context, spec.sliding_window) if limit]
    job = replace(job, threads=min(job.threads, MOST_TIMED_THREADS))
    with judging("ran", job.output), closing(load(job, exact=False)) as runtime:
        others = ProcessorLoad()
        if followed := runtime.follow(list(range(min([GENERATED_TOKENS, *limits])))):
            _require_finite(followed[0], runtime)
            note_speed(followed[1], job.threads, others, runtime.gpu)


def _where(runtime: Adapter) -> str:
    return f"{runtime.title} on {runtime.gpu or 'the CPU'}"


def _answers(runtime: Adapter, expected: Expected, job: Job) -> list[Answer]:
    answers = runtime.answers(expected.questions) if expected.questions else []
    return spelled(expected.questions, answers, job.inputs / "checkpoint")


def _quality(runtime: Adapter, expected: Expected, reference: Path, pool: Executor) -> Figures:
    windows, comparison = runtime.usable_windows(expected), Comparison(expected.token_count, pool)
    progress = Progress(f"running in {runtime.title}", len(windows))
    for window, parts in zip(windows, runtime.all_logits(windows), strict=True):
        done = 0
        for logits in parts:
            _require_finite(logits, runtime)
            start, done = done, done + len(logits)
            if expected.has_reference:
                wanted = window.logits(reference)[start:done]
                comparison.add(wanted, logits, window.ids[start + 1 :], window.kinds[start:])
        if done != len(window.ids):
            detail = f"{runtime.title} gives logits for {done} of a text's {len(window.ids)} tokens."
            raise CheckFailed("logits", detail)
        progress.advance()
    return comparison.figures() if expected.has_reference else {"tokens": sum(len(window.ids) for window in windows)}


def _require_finite(logits: Logits, runtime: Adapter) -> None:
    if not np.isfinite(logits).all():
        raise not_finite(runtime.title, runtime.wider)


def _measure_vectors(runtime: Adapter, expected: Expected, inputs: Path, verdict: Verdict) -> None:
    progress, vectors = Progress(f"running in {runtime.title}", len(expected.windows)), []
    for window in expected.windows:
        vectors.append(runtime.embed(window.ids))
        progress.advance()
    # Of the two, only a reranker has a prompt.
    found, ranks = np.array(vectors), bool(expected.chats)
    detail = f"In {_where(runtime)}, on {len(found)} passages. If not, ask for {runtime.wider}."
    verdict.require("finite scores" if ranks else "finite embeddings", bool(np.isfinite(found).all()), detail)
    verdict.quality["tokens"] = sum(len(window.ids) for window in expected.windows)
    if not expected.has_reference:
        return
    wanted = read_vectors(inputs / "reference")
    if wanted.shape != found.shape:
        counts = f"{found.shape[1]:,} numbers for a text, and the source {wanted.shape[1]:,}"
        raise CheckFailed("scores" if ranks else "embeddings", f"{runtime.title} gives {counts}.")
    if ranks:
        verdict.quality |= score_figures(wanted, found)
    else:
        measured = cosines(wanted, found)
        verdict.quality |= {"mean_cosine": float(measured.mean()), "least_cosine": float(measured.min())}

"""What an artifact costs in quality, size and speed. This needs only its runtime, so it takes anyone's file."""

from contextlib import closing
from pathlib import Path
from typing import Protocol

import numpy as np

from weightsmith.base.step import Job, Progress
from weightsmith.evaluate.metrics.answers import spelled
from weightsmith.evaluate.metrics.logits import Comparison, Logits
from weightsmith.evaluate.metrics.scores import score_figures
from weightsmith.evaluate.metrics.speed import GENERATED_TOKENS, ProcessorLoad, note_speed
from weightsmith.evaluate.metrics.vectors import cosines
from weightsmith.evaluate.reference.expected import Expected, read_expected, read_vectors
from weightsmith.evaluate.runtimes.adapter import Adapter
from weightsmith.records.verdict import NO_REFERENCE, CheckFailed, Figures, Verdict, judging, not_finite


class Loader(Protocol):
    def __call__(self, job: Job, *, exact: bool) -> Adapter:
        """Loads in/artifact. With `exact` a runtime that can keeps its activations in float32."""


def measure(load: Loader, job: Job) -> None:
    """Writes a verdict with the figures. Its only findings are that the artifact does not run, or overflows."""
    expected = read_expected(job.inputs / "reference")
    with judging("ran", job.output) as verdict:
        files = (path for path in (job.inputs / "artifact").rglob("*") if path.is_file())
        verdict.quality["size_bytes"] = sum(path.stat().st_size for path in files)
        if job.params.get("embeds"):
            with closing(load(job, exact=False)) as runtime:
                _measure_vectors(runtime, expected, job.inputs, verdict)
        else:
            _measure_generator(load, expected, job, verdict)
        if not expected.has_reference:
            verdict.level = NO_REFERENCE


def _measure_generator(load: Loader, expected: Expected, job: Job, verdict: Verdict) -> None:
    if expected.float32_activations:
        with closing(load(job, exact=True)) as runtime:
            verdict.quality |= _quality(runtime, expected, job.inputs / "reference")
    with closing(load(job, exact=False)) as runtime:
        verdict.level = runtime.level
        if not expected.float32_activations:
            verdict.quality |= _quality(runtime, expected, job.inputs / "reference")
        answers = runtime.answers(expected.questions) if expected.questions else []
        verdict.answers = spelled(expected.questions, answers, job.inputs / "checkpoint")
        others = ProcessorLoad()
        # One less than the text has, since a runtime may stop at its context's end.
        if followed := runtime.follow(expected.windows[0].ids[:-1][:GENERATED_TOKENS]):
            _require_finite(followed[0], runtime)
            note_speed(followed[1], job.threads, others)
        verdict.passed("finite logits", f"In {runtime.title}, on {verdict.quality['tokens']} tokens.")


def _quality(runtime: Adapter, expected: Expected, reference: Path) -> Figures:
    windows, comparison = runtime.usable_windows(expected), Comparison(expected.token_count)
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
    detail = f"In {runtime.title}, on {len(found)} passages. If not, ask for {runtime.wider}."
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

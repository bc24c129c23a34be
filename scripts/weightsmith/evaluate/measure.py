"""An artifact's quality, speed and sample answers. These need only its runtime, so they take anyone's file."""

from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Protocol

import numpy as np

from weightsmith.base.jsonfiles import read_json
from weightsmith.base.step import Job, Progress
from weightsmith.evaluate.metrics.answers import ended_by_difference, greedy_match, spelled
from weightsmith.evaluate.metrics.logits import Comparison, Logits
from weightsmith.evaluate.metrics.scores import score_figures
from weightsmith.evaluate.metrics.speed import GENERATED_TOKENS, ProcessorLoad, note_speed
from weightsmith.evaluate.metrics.vectors import cosines
from weightsmith.evaluate.reference.expected import Expected, position_ranges, read_expected, read_vectors
from weightsmith.evaluate.runtimes.adapter import Adapter
from weightsmith.model.description import describe
from weightsmith.model.names import CONFIG
from weightsmith.records.beyond_next_token import KlAtPositions
from weightsmith.records.verdict import NO_REFERENCE, CheckFailed, Verdict, judging, not_finite

# Its job holds all cores so that no other runs beside it, but more threads than this only wait for the memory.
MOST_TIMED_THREADS = 16
# The logit of a token that has no chance. Minus infinity would make the KL a NaN.
IMPOSSIBLE = -1e30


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
            _measure_logits(runtime, expected, job.inputs / "reference", pool, verdict)
        verdict.passed("finite logits", f"In {_where(runtime)}, on {verdict.quality['tokens']} tokens.")
        if job.params.get("with_samples"):
            _answer(runtime, expected, job, verdict)


def answer_samples(load: Loader, job: Job) -> None:
    """Writes a verdict with the artifact's answers to the sample questions, beside the source's."""
    with judging("ran", job.output) as verdict, closing(load(job, exact=False)) as runtime:
        _answer(runtime, read_expected(job.inputs / "reference"), job, verdict)


def measure_long_context(load: Loader, job: Job) -> None:
    """Writes a verdict with the mean KL in each range of the positions of the reference's one long text."""
    expected = read_expected(job.inputs / "reference")
    (window,) = expected.windows
    with judging("ran", job.output) as verdict, closing(load(job, exact=False)) as runtime:
        found, comparison = runtime.logits_at(window), Comparison(expected.token_count)
        _require_finite(found, runtime)
        comparison.add(_as_wide_as(found, window.logits(job.inputs / "reference")), found)
        rows, divergences = np.array(window.rows), np.abs(comparison.divergences)
        verdict.kl_by_position = [
            KlAtPositions(start, end, float(divergences[(start <= rows) & (rows < end)].mean()))
            for start, end in pairwise(position_ranges(len(window.ids)))
        ]


def measure_speed(load: Loader, job: Job) -> None:
    """Notes the tokens a second. They depend on no text, so the runtime is fed the vocabulary's first tokens."""
    config = job.inputs / "checkpoint" / CONFIG
    # Files that are compared on tasks alone have no source.
    spec = describe(read_json(config) if config.exists() else {})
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


def _answer(runtime: Adapter, expected: Expected, job: Job, verdict: Verdict) -> None:
    if not (questions := expected.greedy_questions):
        return
    generated = runtime.answers_beside_source(ended_by_difference(questions, expected.questions))
    answers = dict(zip((each.text for each in questions), generated, strict=True))
    verdict.greedy = greedy_match(questions, generated)
    shown = [answers[each.text] for each in expected.questions]
    verdict.answers = spelled(expected.questions, shown, job.inputs / "checkpoint")


def _measure_logits(runtime: Adapter, expected: Expected, reference: Path, pool: Executor, verdict: Verdict) -> None:
    windows, comparison = runtime.usable_windows(expected), Comparison(expected.token_count, pool)
    progress = Progress(f"running in {runtime.title}", len(windows))
    for window, parts in zip(windows, runtime.all_logits(windows), strict=True):
        done = 0
        for logits in parts:
            _require_finite(logits, runtime)
            start, done = done, done + len(logits)
            if expected.has_reference:
                wanted = _as_wide_as(logits, window.logits(reference)[start:done])
                comparison.add(wanted, logits, window.ids[start + 1 :], window.kinds[start:])
        if done != len(window.ids):
            detail = f"{runtime.title} gives logits for {done} of a text's {len(window.ids)} tokens."
            raise CheckFailed("logits", detail)
        progress.advance()
    if expected.has_reference:
        verdict.quality |= comparison.figures()
        verdict.kl_runs = [float(f"{run:.5g}") for run in comparison.runs]
    else:
        verdict.quality["tokens"] = sum(len(window.ids) for window in windows)


def _as_wide_as(found: Logits, wanted: Logits) -> Logits:
    """Somebody's file may have added tokens, which the source never picks. A judge refuses that in our own."""
    added = found.shape[1] - wanted.shape[1]
    return np.pad(wanted, ((0, 0), (0, added)), constant_values=IMPOSSIBLE) if added > 0 else wanted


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

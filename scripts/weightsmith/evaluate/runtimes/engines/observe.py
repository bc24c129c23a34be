"""Runs an engine in any runtime, and writes down what it does."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import cast

import numpy as np

from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.base.step import Job, Progress
from weightsmith.engines.folder import DESCRIPTION
from weightsmith.evaluate.metrics.logits import Comparison, Logits, completed
from weightsmith.evaluate.metrics.speed import processor_name, tokens_per_second
from weightsmith.evaluate.reference.answers import Question, greedy_answer, without_cache
from weightsmith.evaluate.reference.expected import read_expected
from weightsmith.evaluate.reference.likeliest import NOTE, SourceLogits
from weightsmith.evaluate.reference.vision_records import Embeddings
from weightsmith.evaluate.runtimes.engines.memory import PeakMemory
from weightsmith.evaluate.runtimes.engines.records import PICTURE, EngineRun, Expectation, read_expectation
from weightsmith.evaluate.runtimes.observed import Sample
from weightsmith.records.notes import StepNotes, leave_notes, now
from weightsmith.records.speed import Speed
from weightsmith.records.verdict import Answer, Figures

ACTIVATIONS = {"fp32": "float32", "bf16": "bfloat16"}
# So that comparing takes little of a Jetson's memory.
ROWS_AT_ONCE = 32
PREFILL, CACHED = "logits", "logits with the cache"


@dataclass(frozen=True)
class Trial:
    rows: dict[str, dict[int, Logits]]
    """By check and position. A runtime that shows only its best tokens gives log probabilities among NaNs."""
    seconds: list[float]
    """For each token that was decoded."""
    regrets: list[float] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    picture: Embeddings | None = None
    cache_kl: float | None = None
    chats: list[list[int] | None] | None = None
    stop_ids: list[int] | None = None
    draft_acceptance: float | None = None
    notes: list[str] = field(default_factory=list)


class Runtime(ABC):
    title: str
    has_own_process = False
    """On a CPU, only this process's memory is measured."""
    lists_likeliest = False
    """Whether its `logits` are the log probabilities of only the likeliest tokens and of the next one, among NaNs."""

    def activations(self, precision: str) -> str:
        """Returns the narrowest type that it rounds activations to."""
        return ACTIVATIONS.get(precision, "float16")

    def spell(self, ids: list[int]) -> str | None:
        """Returns the text of these ids, or None where the judge can get it from the engine's tokenizer.json."""
        return None

    def answer(self, question: Question) -> list[int]:
        """Generates a greedy answer. Only a runtime that gives logits is asked."""
        return greedy_answer(question, without_cache(cast(Callable[..., Logits], self.logits)))

    @abstractmethod
    def logits(self, ids: list[int]) -> Logits | None:
        """Returns the logits of every position, or None if this runtime can't give them."""

    @abstractmethod
    def trial(self, ids: list[int], expectation: Expectation) -> Trial:
        """Runs as many of the expectation's ids as the engine's prompt holds, with and without the cache."""


def observe(job: Job, load: Callable[[Json], Runtime]) -> None:
    """Loads an engine from its description, and writes its logits, quality, speed and memory."""
    engine, expectation = read_json(job.inputs / "engine" / DESCRIPTION), read_expectation(job.inputs / "expectation")
    longest, device = engine["limits"]["prompt"], job.params["device"]
    with PeakMemory(device) as memory:
        runtime = load(engine)
        loading_peak = max(memory.peak, memory.taken())
        trial = runtime.trial(expectation.ids[:longest], expectation)
    # On a Jetson or a CPU the logits that the gate keeps are in the engine's memory.
    kept = sum(row.nbytes for rows in trial.rows.values() for row in rows.values()) if memory.is_unified else 0
    quality = _quality(runtime, trial, longest, job)
    expected = read_expected(job.inputs / "reference")
    questions = expected.questions if quality and "perplexity" in quality else []
    fitting = takewhile(lambda question: len(question.ids) + question.most_tokens <= longest, questions)
    answers = list(map(runtime.answer, fitting))
    spelled = [
        Answer(question.text, runtime.spell(question.source_answer) or "", text)
        for question, answer in zip(questions, answers, strict=False)
        if (text := runtime.spell(answer)) is not None
    ]
    activations = runtime.activations(engine["precision"])
    samples = [
        Sample(check, 0, list(rows), activations).save(np.stack(list(rows.values())), job.output)
        for check, rows in trial.rows.items()
    ]
    is_rehearsal = bool(engine["device"] and engine["device"]["sm"]) and not device["sm"]
    run = EngineRun(runtime.title, quality, samples, trial.regrets, trial.gaps, answers, spelled, trial.cache_kl)
    replace(run, chats=trial.chats, stop_ids=trial.stop_ids, is_rehearsal=is_rehearsal).save(job.output)
    if trial.picture is not None:
        np.save(job.output / PICTURE, trial.picture)
    speed = Speed(
        tokens_per_second=tokens_per_second(trial.seconds) if trial.seconds else 0,
        peak_memory_bytes=max(loading_peak, memory.peak - kept),
        hardware=device["name"] if device["sm"] else processor_name(),
        measured_at=now(),
    )
    if trial.draft_acceptance is not None:
        speed["draft_acceptance"] = trial.draft_acceptance
    if not device["sm"]:
        speed["threads"] = job.threads
        if runtime.has_own_process:
            del speed["peak_memory_bytes"]
    is_cut = SourceLogits(expected.windows[0], job.inputs / "reference").is_cut
    leave_notes(StepNotes(speed=None if is_rehearsal else speed, artifact=[*trial.notes, *([NOTE] if is_cut else [])]))


def _quality(runtime: Runtime, trial: Trial, longest: int, job: Job) -> Figures | None:
    reference = job.inputs / "reference"
    expected = read_expected(reference)
    windows = [window for window in expected.windows if not window.start]
    comparison, progress = Comparison(expected.token_count), Progress(f"running in {runtime.title}", len(windows))
    for window in windows:
        ids = window.ids[:longest]
        logits, source = runtime.logits(ids), SourceLogits(window, reference)
        if logits is None:
            return _partial_quality(trial.rows[PREFILL], source)
        is_known = np.isfinite(logits)
        if not (is_known.any(axis=1) if runtime.lists_likeliest else is_known).all():
            return None
        for start in range(0, len(ids) if expected.has_reference else 0, ROWS_AT_ONCE):
            found = logits[start : start + ROWS_AT_ONCE]
            wanted = source.at(list(range(start, start + len(found))), found)
            found = completed(found, wanted) if runtime.lists_likeliest else found
            comparison.add(wanted, found, ids[start + 1 :], window.kinds[start:])
        progress.advance()
    if not expected.has_reference:
        return {"tokens": sum(len(window.ids[:longest]) for window in windows)}
    return comparison.figures()


def _partial_quality(rows: dict[int, Logits], source: SourceLogits) -> Figures | None:
    found = np.stack(list(rows.values()))
    if not np.isfinite(found).any(axis=1).all():
        return None
    comparison, wanted = Comparison(), source.at(list(rows), found)
    comparison.add(wanted, completed(found, wanted))
    top1 = float(np.mean(np.nanargmax(found, axis=1) == wanted.argmax(axis=1)))
    return {"tokens": comparison.positions, "mean_kl": comparison.mean_kl, "top1_agreement": top1}

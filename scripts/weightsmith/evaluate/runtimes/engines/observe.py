"""Runs an engine in any runtime, and writes down what it does."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile
from typing import cast

import numpy as np

from weightsmith.engines.folder import DESCRIPTION
from weightsmith.evaluate.metrics.logits import Comparison, Logits, completed
from weightsmith.evaluate.reference.answers import greedy_answer, without_cache
from weightsmith.evaluate.reference.expected import read_expected
from weightsmith.evaluate.runtimes.engines.memory import PeakMemory
from weightsmith.evaluate.runtimes.engines.records import EngineRun, Expectation, read_expectation
from weightsmith.evaluate.runtimes.observed import Sample, tokens_per_second
from weightsmith.jsonfiles import Json, read_json
from weightsmith.records.notes import Speed, StepNotes, now
from weightsmith.records.verdict import Figures
from weightsmith.step import Job, Progress, leave_notes

ACTIVATIONS = {"fp32": "float32", "bf16": "bfloat16"}
PREFILL, CACHED = "logits", "logits with the cache"


@dataclass(frozen=True)
class Trial:
    rows: dict[str, dict[int, Logits]]
    """By check and position. A runtime that shows only its best tokens gives log probabilities among NaNs."""
    seconds: list[float]
    """For each token that was decoded."""
    regrets: list[float] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)


class Runtime(ABC):
    title: str

    @abstractmethod
    def logits(self, ids: list[int]) -> Logits | None:
        """For every position, or None if this runtime can't give them."""

    @abstractmethod
    def trial(self, ids: list[int], expectation: Expectation) -> Trial:
        """Takes as many of the expectation's ids as the engine's prompt holds."""


def observe(job: Job, load: Callable[[Json], Runtime]) -> None:
    """`load` takes the engine's description."""
    engine, expectation = read_json(job.inputs / "engine" / DESCRIPTION), read_expectation(job.inputs / "expectation")
    longest, device = engine["limits"]["prompt"], job.params["device"]
    is_unified = bool(device["jetpack"])
    with PeakMemory(unified=is_unified) as memory:
        runtime = load(engine)
        loading_peak = max(memory.peak, memory.taken())
        trial = runtime.trial(expectation.ids[:longest], expectation)
    # On a Jetson the logits that the gate keeps are in the engine's memory.
    kept = sum(row.nbytes for rows in trial.rows.values() for row in rows.values()) if is_unified else 0
    quality = _quality(runtime, trial, longest, job)
    questions = read_expected(job.inputs / "reference").questions if quality and "perplexity" in quality else []
    fitting = takewhile(lambda question: len(question.ids) + question.most_tokens <= longest, questions)
    answers = [
        greedy_answer(question, without_cache(cast(Callable[..., Logits], runtime.logits))) for question in fitting
    ]
    activations = ACTIVATIONS.get(engine["precision"], "float16")
    samples = [
        Sample(check, 0, list(rows), activations).save(np.stack(list(rows.values())), job.output)
        for check, rows in trial.rows.items()
    ]
    EngineRun(runtime.title, quality, samples, trial.regrets, trial.gaps, answers).save(job.output)
    speed = Speed(
        tokens_per_second=tokens_per_second(trial.seconds),
        peak_memory_bytes=max(loading_peak, memory.peak - kept),
        hardware=device["name"],
        measured_at=now(),
    )
    leave_notes(StepNotes(speed=speed))


def _quality(runtime: Runtime, trial: Trial, longest: int, job: Job) -> Figures | None:
    reference = job.inputs / "reference"
    windows = [window for window in read_expected(reference).windows if not window.start]
    comparison, progress = Comparison(), Progress(f"running in {runtime.title}", len(windows))
    for window in windows:
        ids = window.ids[:longest]
        logits = runtime.logits(ids)
        if logits is None:
            return _partial_quality(trial.rows[PREFILL], windows[0].logits(reference))
        if not np.isfinite(logits).all():
            return None
        comparison.add(window.logits(reference)[: len(ids)], logits, ids[1:], window.kinds)
        progress.advance()
    return comparison.figures()


def _partial_quality(rows: dict[int, Logits], source: Logits) -> Figures | None:
    found, wanted = np.stack(list(rows.values())), source[list(rows)]
    if not np.isfinite(found).any(axis=1).all():
        return None
    comparison = Comparison()
    comparison.add(wanted, completed(found, wanted))
    top1 = float(np.mean(np.nanargmax(found, axis=1) == wanted.argmax(axis=1)))
    return {"tokens": comparison.positions, "mean_kl": comparison.mean_kl, "top1_agreement": top1}

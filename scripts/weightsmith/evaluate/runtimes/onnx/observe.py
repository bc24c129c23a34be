"""The step that runs an ONNX folder in ONNX Runtime and writes down what it does."""

import time
from dataclasses import replace

import numpy as np

from weightsmith.base.step import Job
from weightsmith.evaluate.reference.expected import Expected, Window, read_expected
from weightsmith.evaluate.runtimes.observed import (
    GENERATED_TOKENS,
    Observed,
    ProcessorLoad,
    Sample,
    measure,
    note_speed,
    sample_window,
)
from weightsmith.evaluate.runtimes.onnx.genai import GenAi, with_genai
from weightsmith.evaluate.runtimes.onnx.session import Session
from weightsmith.records.verdict import Figures


def run(job: Job) -> None:
    load = ProcessorLoad()
    folder, expected = job.inputs / "artifact", read_expected(job.inputs / "reference")
    session = Session(folder, expected.settings["head_dim"], job.threads, exact=False)
    quality, activations = _measure(session, expected, job), session.activations
    answers = [session.answers([question])[0] for question in expected.questions]
    if activations == "int8":
        del session
        session = Session(folder, expected.settings["head_dim"], job.threads, exact=True)
    first = expected.windows[0]
    windows = [first, *(window for window in expected.windows if window.start)]
    samples = [sample_window(w, session.prefill(w)[0], session.activations, job.output) for w in windows]
    cached, seconds = _continue(session, first, job)
    observed = Observed({}, [], [], quality, [*samples, cached], answers)
    if not session.is_portable:
        del session
        observed, seconds = with_genai(observed, GenAi(folder, job.threads), expected, activations, job)
    observed.save(job.output)
    note_speed(seconds, job.threads, load)


def _measure(session: Session, expected: Expected, job: Job) -> Figures | None:
    return measure(expected, expected.windows, lambda window: [session.prefill(window)[0]], job, "ONNX Runtime")


def _continue(session: Session, window: Window, job: Job) -> tuple[Sample, list[float]]:
    ids = window.ids[:GENERATED_TOKENS]
    positions, rows, seconds = list(range(len(ids) // 2, len(ids))), [], []
    cache = session.prefill(replace(window, ids=ids[: positions[0]]))[1]
    for position in positions:
        started = time.perf_counter()
        logits, cache = session.step([ids[position]], cache, position)
        seconds.append(time.perf_counter() - started)
        rows.append(logits[0])
    sample = Sample("logits with the cache", window.number, positions, session.activations)
    return sample.save(np.stack(rows), job.output), seconds

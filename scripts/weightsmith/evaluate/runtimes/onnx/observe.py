"""The step that runs an ONNX folder in ONNX Runtime and writes down what it does."""

from dataclasses import replace

import numpy as np

from weightsmith.base.step import Job
from weightsmith.evaluate.metrics.speed import GENERATED_TOKENS
from weightsmith.evaluate.reference.expected import Window, read_expected
from weightsmith.evaluate.runtimes.observed import Observed, Sample, sample_window
from weightsmith.evaluate.runtimes.onnx.genai import GenAi, with_genai
from weightsmith.evaluate.runtimes.onnx.session import Session

# Without 8-bit activations, each step decodes all the weights. A wrong cache shows in the first two.
CACHED_STEPS = 8


def run(job: Job) -> None:
    """Samples the graph's logits without 8-bit activations, and then what GenAI does with the unchanged folder."""
    folder, expected = job.inputs / "artifact", read_expected(job.inputs / "reference")
    session, first = Session(folder, job.threads, exact=True), expected.windows[0]
    windows = [first, *(window for window in expected.windows if window.start)]
    samples = [sample_window(w, session.prefill(w)[0], session.activations, job.output) for w in windows]
    observed = Observed({}, [], [], [*samples, _sample_with_cache(session, first, job)])
    if not session.is_portable:
        activations = session.usual_activations
        del session
        observed = with_genai(observed, GenAi(folder, job.threads), expected, activations, job)
    observed.save(job.output)


def _sample_with_cache(session: Session, window: Window, job: Job) -> Sample:
    ids = window.ids[:GENERATED_TOKENS]
    positions, rows = list(range(max(len(ids) - CACHED_STEPS, 1), len(ids))), []
    cache = session.prefill(replace(window, ids=ids[: positions[0]]))[1]
    for position in positions:
        logits, cache = session.step([ids[position]], cache, position)
        rows.append(logits[0])
    sample = Sample("logits with the cache", window.number, positions, session.activations)
    return sample.save(np.stack(rows), job.output)

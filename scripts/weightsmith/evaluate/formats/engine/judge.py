"""The step that decides whether an engine still is its model."""

import numpy as np

from weightsmith.base.jsonfiles import read_json
from weightsmith.base.step import Job
from weightsmith.engines.folder import DESCRIPTION
from weightsmith.evaluate.checks.experts import check_routed_sample
from weightsmith.evaluate.checks.runtime_logits import check_sample
from weightsmith.evaluate.metrics.answers import spelled
from weightsmith.evaluate.metrics.logits import completed
from weightsmith.evaluate.reference.expected import read_expected
from weightsmith.evaluate.reference.vision_records import MOST_ERROR, relative_error
from weightsmith.evaluate.runtimes.engines.records import PICTURE, read_expectation, read_run
from weightsmith.records.verdict import Verdict, judging, not_finite

# Rounding can swap two tokens that are this close. A wrong cache picks at random, several units lower.
MOST_REGRET = 0.5


def run(job: Job) -> None:
    """Writes all that differs between what the engine did and what it had to, and the figures of its run."""
    with judging("ran", job.output) as verdict:
        _judge(job, verdict)


def _judge(job: Job, verdict: Verdict) -> None:
    folder = job.inputs / "engine_run"
    engine_run, expectation = read_run(folder), read_expectation(job.inputs / "expectation")
    expected = read_expected(job.inputs / "reference")
    if engine_run.quality is None:
        raise not_finite(engine_run.runtime, "engine-bf16 or engine-fp32")
    verdict.passed("finite logits", f"In {engine_run.runtime}, on {engine_run.quality['tokens']} tokens.")
    verdict.quality = engine_run.quality
    check = check_routed_sample if expected.has_experts else check_sample
    for sample in engine_run.samples:
        found, wanted = sample.logits(folder), expectation.logits[sample.rows]
        if expected.has_reference and "perplexity" not in verdict.quality:
            found = completed(found, wanted)
        verdict.attempt(check, sample, wanted, found, engine_run.runtime, verdict, expectation.oracle)
    if expectation.picture is not None:
        error = relative_error(expectation.picture, np.load(folder / PICTURE))
        detail = (
            f"The projector's output has a relative error of {error:.2g} from {expectation.oracle}; the limit is "
            f"{MOST_ERROR:g}."
        )
        verdict.attempt(verdict.require, "image embeddings", error <= MOST_ERROR, detail)
    if engine_run.regrets:
        worst = float(np.max(engine_run.regrets))
        detail = (
            f"Of {len(engine_run.regrets)} tokens chosen with the cache, the worst is {worst:.2g} below the best "
            f"logit without it; the limit is {MOST_REGRET}."
        )
        verdict.attempt(verdict.require, "generation", worst <= MOST_REGRET, detail)
    for gap in engine_run.gaps:
        verdict.warn("not checked", gap)
    short = expected.settings["short_context"]
    if short and read_json(job.inputs / "engine" / DESCRIPTION)["limits"]["context"] > short:
        verdict.warn(
            "not checked", f"The engine was not run past {short} tokens, where LongRoPE switches to its long factors."
        )
    if engine_run.answers:
        verdict.answers = engine_run.spelled or spelled(expected.questions, engine_run.answers, job.inputs / "engine")

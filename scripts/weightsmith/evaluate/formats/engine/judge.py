"""The step that decides whether an engine still is its model."""

from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from weightsmith.base.jsonfiles import read_json
from weightsmith.base.step import Job
from weightsmith.engines.folder import DESCRIPTION
from weightsmith.evaluate.checks.experts import check_routed_sample
from weightsmith.evaluate.checks.runtime_logits import check_sample
from weightsmith.evaluate.metrics.answers import spelled
from weightsmith.evaluate.metrics.logits import completed
from weightsmith.evaluate.reference.expected import Expected, read_expected
from weightsmith.evaluate.reference.vision_records import MOST_ERROR, relative_error
from weightsmith.evaluate.runtimes.engines.records import (
    PICTURE,
    DraftTrial,
    EngineRun,
    read_draft_trial,
    read_expectation,
    read_run,
)
from weightsmith.model.gguf.drafting import NGRAM, OPTION
from weightsmith.model.names import TOKENIZER
from weightsmith.records.verdict import CheckFailed, Verdict, judging, not_finite

# Rounding can swap two tokens that are this close. A wrong cache picks at random, several units lower.
MOST_REGRET = 0.5
REHEARSED = "The engine was not run, for want of its GPU. Its files and settings were tried on a CPU."


def run(job: Job) -> None:
    """Writes all that differs between what the engine did and what it had to, and the figures of its run."""
    with judging("ran", job.output) as verdict:
        _judge(job, verdict)


def check_drafting(trial: DraftTrial, verdict: Verdict) -> None:
    """Requires that the draft changes no greedy answer but at a near tie, and notes what it gains."""
    figures, worst = trial.figures, max(trial.regrets)
    verdict.drafting = figures
    verdict.notes.append(figures.in_words())
    # llama-server goes on without a draft that it can't use. Only n-grams may find nothing to propose.
    if not figures.drafted_tokens and figures.kind != NGRAM:
        raise CheckFailed("drafting", f"llama-server drafted no token. Its log says why. Set {OPTION} to none.")
    detail = (
        f"Where one of {len(trial.regrets)} greedy answers leaves that without a draft, its token is at most "
        f"{worst:.2g} below the best logit; the limit is {MOST_REGRET}."
    )
    verdict.require("drafting", worst <= MOST_REGRET, detail)


def _check_chats(folder: Path, expected: Expected, engine_run: EngineRun, verdict: Verdict) -> None:
    """A server rewrites a request's tools before the template sees them, which no file can prevent."""
    tokenizer, equal = Tokenizer.from_file(str(folder / TOKENIZER)), 0
    for probe, found in zip(expected.chats, engine_run.chats or (), strict=True):
        if found == tokenizer.encode(probe["prompt"], add_special_tokens=False).ids:
            equal += 1
            continue
        own = "no prompt" if found is None else repr(tokenizer.decode(found, skip_special_tokens=False))
        detail = f"{engine_run.runtime} makes {own:.300} of a chat, and the source {probe['prompt']!r:.300}."
        if not probe.get("tools"):
            raise CheckFailed("chat prompt", detail)
        verdict.warn("chat prompt", f"{engine_run.runtime} gives a chat with tools another prompt than transformers.")
    if equal:
        verdict.passed("chat prompt", f"{engine_run.runtime} gives the source's token ids for {equal} chats.")


def _judge(job: Job, verdict: Verdict) -> None:
    folder, engine = job.inputs / "engine_run", read_json(job.inputs / "engine" / DESCRIPTION)
    engine_run, expectation = read_run(folder), read_expectation(job.inputs / "expectation")
    expected = read_expected(job.inputs / "reference")
    if engine_run.quality is None:
        raise not_finite(engine_run.runtime, "engine-bf16 or engine-fp32")
    verdict.passed("finite logits", f"In {engine_run.runtime}, on {engine_run.quality['tokens']} tokens.")
    verdict.quality = engine_run.quality
    check = check_routed_sample if expected.has_experts else check_sample
    for sample in engine_run.samples:
        found, wanted = sample.logits(folder), expectation.logits[sample.rows]
        if np.isnan(found).any() and np.isfinite(found).any(axis=1).all():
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
    if engine_run.chats is not None:
        verdict.attempt(_check_chats, job.inputs / "engine", expected, engine_run, verdict)
    if engine_run.stop_ids is not None:
        detail = (
            f"{engine_run.runtime} stops at {engine_run.stop_ids}, and the source at {sorted(expectation.stop_ids)}."
        )
        verdict.attempt(verdict.require, "stop ids", set(engine_run.stop_ids) == set(expectation.stop_ids), detail)
    if trial := read_draft_trial(folder):
        verdict.attempt(check_drafting, trial, verdict)
    if engine_run.cache_kl is not None:
        verdict.quality["kv_cache_kl"] = engine_run.cache_kl
        verdict.notes.append(
            f"Its figures include the {engine['kv_cache']} KV cache, which alone gives a mean KL of "
            f"{engine_run.cache_kl:.2g} from one of float16."
        )
    if engine_run.is_rehearsal:
        verdict.level = "built"
        verdict.warn("not run", REHEARSED)
    for gap in engine_run.gaps:
        verdict.warn("not checked", gap)
    short = expected.settings["short_context"]
    if short and engine["limits"]["context"] > short:
        verdict.warn(
            "not checked", f"The engine was not run past {short} tokens, where LongRoPE switches to its long factors."
        )
    if engine_run.answers:
        verdict.answers = engine_run.spelled or spelled(expected.questions, engine_run.answers, job.inputs / "engine")

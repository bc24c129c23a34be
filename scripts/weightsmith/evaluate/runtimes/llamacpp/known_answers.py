"""The step that measures the probabilities for a bundle's `check`. It reads the built-in text, and never a user's."""

import json
from contextlib import closing
from dataclasses import asdict

import numpy as np

from weightsmith.base.evaluation_text import DEFAULT_TEXT
from weightsmith.base.jsonfiles import Json
from weightsmith.base.step import Job
from weightsmith.evaluate.checks.runtime_logits import KL_LIMITS
from weightsmith.evaluate.metrics.logits import Comparison, Logits, distribution
from weightsmith.evaluate.runtimes.llamacpp.library import Runtime, cache_settings
from weightsmith.model.gguf.cache import SequenceMemory, allocated, model_keys, short_context
from weightsmith.model.gguf.header import read_header
from weightsmith.model.gguf.names import MODEL_FILE
from weightsmith.records.known_answers import KNOWN_ANSWERS, KnownAnswers, KnownRow, KnownSet

KINDS = ("prose", "code", "maths")
# Of each text the server gets the first tokens at once and the others one by one, since those take different kernels.
TOKENS, ROWS = 48, 16
LIKELIEST = 20
# A board rounds as much as this machine's usual kernels do, but elsewhere.
TIMES_OWN_KL = 3
# A GPU's kernels add up in float16, whatever the weights' type.
LEAST_LIMIT = KL_LIMITS["bfloat16"]


def run(job: Job) -> None:
    """Writes the likeliest tokens in float32, and for each type of KV cache how far a sound machine may be off."""
    path = job.inputs / "artifact" / MODEL_FILE
    metadata, tensors = read_header(path)
    least_contexts = [0, *([short + 1] if (short := short_context(metadata, tensors)) else [])]
    with closing(Runtime(path, job.threads, exact=True)) as exact:
        length = min(TOKENS, model_keys(metadata)["context_length"] - 2)
        texts = [exact.tokenize(text)[:length] for text in _texts()]
        wanted = {least: _logits(exact, texts, least, {}) for least in least_contexts}
    sets = []
    with closing(Runtime(path, job.threads, exact=False)) as usual:
        for least, logits in wanted.items():
            limits = {
                kind: LEAST_LIMIT + TIMES_OWN_KL * _mean_kl(logits, _logits(usual, texts, least, cache_settings(kind)))
                for kind in SequenceMemory.of(metadata).cache_types
            }
            prompts = [ids[:end] for ids in texts for end in range(len(ids) + 1)[-ROWS:]]
            finite = {kind: round(limit, 4) for kind, limit in limits.items() if np.isfinite(limit)}
            sets.append(KnownSet(least, list(map(_row, prompts, logits)), finite))
    (job.output / KNOWN_ANSWERS).write_text(json.dumps(asdict(KnownAnswers(1, sets))) + "\n")


def _texts() -> list[str]:
    rows = [json.loads(line) for line in DEFAULT_TEXT.read_text(encoding="utf-8").splitlines()]
    return [next(row["text"] for row in rows if row["kind"] == kind) for kind in KINDS]


def _logits(runtime: Runtime, texts: list[list[int]], least_context: int, cache: Json) -> Logits:
    parts = []
    for ids in texts:
        with runtime.context(allocated(max(len(ids), least_context)), len(ids), **cache) as context:
            parts.append(runtime.decode(context, ids, 0)[-ROWS:].copy())
    return np.concatenate(parts)


def _mean_kl(wanted: Logits, found: Logits) -> float:
    comparison = Comparison()
    comparison.add(wanted, found)
    return comparison.mean_kl


def _row(prompt: list[int], logits: Logits) -> KnownRow:
    probabilities = distribution(logits)[1]
    ids = np.argsort(-probabilities, kind="stable")[:LIKELIEST]
    return KnownRow(prompt, ids.tolist(), [float(f"{each:.6g}") for each in probabilities[ids]])

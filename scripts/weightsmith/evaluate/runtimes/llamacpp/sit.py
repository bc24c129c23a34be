"""The step that has a GGUF file answer an exam in llama.cpp."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

import numpy as np

from weightsmith.base.step import Job
from weightsmith.evaluate.exams.sitting import Candidate, sit
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.reference.answers import Question, greedy_answers
from weightsmith.evaluate.runtimes.llamacpp.library import MOST_TOKENS_AT_ONCE, Runtime, Token, allocated
from weightsmith.model.gguf.names import MODEL_FILE


def run(job: Job) -> None:
    with closing(Runtime(job.inputs / "artifact" / MODEL_FILE, job.threads, exact=False)) as runtime:
        sit(Candidate("llama.cpp", partial(_answers, runtime), partial(_last_logits, runtime)), job)


def _decoded(runtime: Runtime, context: int, tokens: list[Token]) -> Iterator[Logits]:
    for start in range(0, len(tokens), MOST_TOKENS_AT_ONCE):
        yield runtime.decode_tokens(context, tokens[start : start + MOST_TOKENS_AT_ONCE]).copy()


def _answers(runtime: Runtime, questions: list[Question]) -> list[list[int]]:
    count, length = len(questions), allocated(max(len(each.ids) + each.most_tokens for each in questions))
    positions = [0] * count

    def feed(sequences: list[list[int]]) -> Logits:
        tokens = []
        for number, ids in enumerate(sequences):
            tokens += [Token(id_, positions[number] + n, n == len(ids) - 1, number) for n, id_ in enumerate(ids)]
            positions[number] += len(ids)
        found = np.concatenate(list(_decoded(runtime, context, tokens)))
        logits = np.zeros((count, found.shape[1]), found.dtype)
        logits[[bool(ids) for ids in sequences]] = found
        return logits

    with runtime.context(count * length, MOST_TOKENS_AT_ONCE, n_seq_max=count) as context:
        return greedy_answers(questions, feed)


def _last_logits(runtime: Runtime, ids: list[int], count: int) -> Iterator[Logits]:
    with runtime.context(allocated(len(ids)), min(len(ids), MOST_TOKENS_AT_ONCE)) as context:
        yield from _decoded(runtime, context, [Token(id_, n, n >= len(ids) - count) for n, id_ in enumerate(ids)])

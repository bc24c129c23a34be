"""Puts an exam through any runtime."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby

import numpy as np

from weightsmith.base.step import Job, Progress
from weightsmith.evaluate.exams.exam import Passage, Replies, read_exam
from weightsmith.evaluate.metrics.logits import Logits, distribution
from weightsmith.evaluate.reference.answers import Question
from weightsmith.records.verdict import CheckFailed

MOST_SEQUENCES = 32
# Bounds the KV cache of a batch.
MOST_TOKENS = 8192


@dataclass(frozen=True)
class Candidate:
    runtime: str
    answers: Callable[[list[Question]], list[list[int]]]
    """Takes one batch."""
    last_logits: Callable[[list[int], int], Iterable[Logits]]
    """Takes a text and a count, and gives the logits of as many last positions, whole or in parts."""


def sit(candidate: Candidate, job: Job) -> None:
    exam = read_exam(job.inputs / "exam")
    progress = Progress(f"answering in {candidate.runtime}", len(exam.questions) + len(exam.passages))
    answers: dict[int, list[int]] = {}
    questions = exam.questions_with_stops()
    for numbers in batches(questions):
        answers.update(zip(numbers, candidate.answers([questions[n] for n in numbers]), strict=True))
        progress.advance(len(numbers))
    likelihoods: list[tuple[float, bool]] = []
    # The choices of a question often differ in their last token alone, and then share one run.
    for _, alike in groupby(exam.passages, lambda passage: (passage.context, passage.ending[:-1])):
        likelihoods += _likelihoods(candidate, list(alike))
        progress.reach(len(answers) + len(likelihoods))
    Replies(candidate.runtime, [answers[n] for n in sorted(answers)], likelihoods).save(job.output)


def batches(questions: list[Question]) -> Iterator[list[int]]:
    """The questions' numbers. Similar lengths go together, so that little is padding."""
    lengths = [len(question.ids) + question.most_tokens for question in questions]
    batch: list[int] = []
    for number in sorted(range(len(questions)), key=lengths.__getitem__):
        if batch and (len(batch) == MOST_SEQUENCES or (len(batch) + 1) * lengths[number] > MOST_TOKENS):
            yield batch
            batch = []
        batch.append(number)
    if batch:
        yield batch


def _likelihoods(candidate: Candidate, passages: list[Passage]) -> list[tuple[float, bool]]:
    first = passages[0]
    rows = chain.from_iterable(candidate.last_logits(first.context + first.ending[:-1], len(first.ending)))
    totals, greedy = np.zeros(len(passages)), np.ones(len(passages), bool)
    for row, ids in zip(rows, np.array([passage.ending for passage in passages]).T, strict=True):
        totals += distribution(row)[0][ids]
        greedy &= ids == row.argmax()
    if not np.isfinite(totals).all():
        raise CheckFailed("finite logits", f"{candidate.runtime} gives NaN or infinity on a benchmark's text.")
    return list(zip(totals.tolist(), greedy.tolist(), strict=True))

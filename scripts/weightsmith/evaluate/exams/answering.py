"""Has any runtime answer an exam."""

from collections.abc import Iterator
from itertools import chain, groupby

import numpy as np

from weightsmith.base.step import Progress
from weightsmith.evaluate.exams.exam import Exam, Passage, Replies
from weightsmith.evaluate.metrics.logits import distribution
from weightsmith.evaluate.reference.answers import Question
from weightsmith.evaluate.runtimes.adapter import Adapter
from weightsmith.records.verdict import CheckFailed

MOST_SEQUENCES = 32
# Bounds the KV cache of a batch.
MOST_TOKENS = 8192


def answer_prompts(runtime: Adapter, exam: Exam) -> Replies:
    """Generates an answer to each of an exam's questions, and scores each of its passages."""
    progress = Progress(f"answering in {runtime.title}", len(exam.questions) + len(exam.passages))
    answers: dict[int, list[int]] = {}
    questions = exam.questions_with_stops()
    for numbers in batches(questions):
        answers.update(zip(numbers, runtime.answers([questions[n] for n in numbers]), strict=True))
        progress.advance(len(numbers))
    likelihoods: list[tuple[float, bool]] = []
    # The choices of a question often differ in their last token alone, and then share one run.
    for _, alike in groupby(exam.passages, lambda passage: (passage.context, passage.ending[:-1])):
        likelihoods += _likelihoods(runtime, list(alike))
        progress.reach(len(answers) + len(likelihoods))
    return Replies(runtime.title, [answers[n] for n in sorted(answers)], likelihoods)


def batches(questions: list[Question]) -> Iterator[list[int]]:
    """Groups the questions' numbers into batches. Similar lengths go together, so that little is padding."""
    lengths = [len(question.ids) + question.most_tokens for question in questions]
    batch: list[int] = []
    for number in sorted(range(len(questions)), key=lengths.__getitem__):
        if batch and (len(batch) == MOST_SEQUENCES or (len(batch) + 1) * lengths[number] > MOST_TOKENS):
            yield batch
            batch = []
        batch.append(number)
    if batch:
        yield batch


def _likelihoods(runtime: Adapter, passages: list[Passage]) -> list[tuple[float, bool]]:
    first = passages[0]
    rows = chain.from_iterable(runtime.last_logits(first.context + first.ending[:-1], len(first.ending)))
    totals, greedy = np.zeros(len(passages)), np.ones(len(passages), bool)
    for row, ids in zip(rows, np.array([passage.ending for passage in passages]).T, strict=True):
        totals += distribution(row)[0][ids]
        greedy &= ids == row.argmax()
    if not np.isfinite(totals).all():
        raise CheckFailed("finite logits", f"{runtime.title} gives NaN or infinity on a benchmark's text.")
    return list(zip(totals.tolist(), greedy.tolist(), strict=True))

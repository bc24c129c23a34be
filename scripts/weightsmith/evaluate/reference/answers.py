"""Greedy answers in any runtime, one at a time or in a batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from weightsmith.evaluate.metrics.logits import Logits

Feed = Callable[[list[int], int], Logits]
"""Takes the next ids and the first one's position, and gives the logits after the last."""
BatchFeed = Callable[[list[list[int]]], Logits]
"""Takes each sequence's next ids, or none once it has ended, and gives the logits after each one's last."""


@dataclass(frozen=True)
class Question:
    text: str
    ids: list[int]
    most_tokens: int
    stop_ids: list[int]
    source_answer: list[int]

    def is_answered_by(self, answer: list[int]) -> bool:
        """Returns whether generation ends here, although no stop id has come."""
        return len(answer) >= self.most_tokens


def greedy_answer(question: Question, feed: Feed) -> list[int]:
    """Generates one question's answer, without its stop id."""
    answer: list[int] = []
    while not question.is_answered_by(answer):
        ids, position = (answer[-1:], len(question.ids) + len(answer) - 1) if answer else (question.ids, 0)
        if (token := int(feed(ids, position).argmax())) in question.stop_ids:
            break
        answer.append(token)
    return answer


def greedy_answers(questions: list[Question], feed: BatchFeed, begun: Sequence[list[int]] = ()) -> list[list[int]]:
    """Generates the answers to all questions in one batch, without their stop ids. It goes on from any `begun` ones."""
    answers = [list(each) for each in begun] or [[] for _ in questions]
    waiting = [question.ids + answer for question, answer in zip(questions, answers, strict=True)]
    while any(waiting):
        for number, token in enumerate(feed(waiting).argmax(axis=1).tolist()):
            question, answer = questions[number], answers[number]
            goes_on = bool(waiting[number]) and token not in question.stop_ids
            if goes_on:
                answer.append(token)
            waiting[number] = [token] if goes_on and not question.is_answered_by(answer) else []
    return answers


def known_part(question: Question, picks: list[int]) -> tuple[list[int], bool]:
    """Returns an answer up to its first token that is not the source's, and whether it ends there.

    `picks` are the likeliest tokens after the question, and after each token of the source's answer.
    """
    answer: list[int] = []
    for token in picks:
        if token in question.stop_ids:
            return answer, True
        answer.append(token)
        if question.is_answered_by(answer):
            return answer, True
        if answer != question.source_answer[: len(answer)]:
            break
    return answer, False


def without_cache(logits: Callable[[list[int]], Logits]) -> Feed:
    """Returns a feed for a runtime that has no KV cache, and so runs the whole text for each token."""
    text: list[int] = []

    def feed(ids: list[int], position: int) -> Logits:
        text[position:] = ids
        last: Logits = logits(text)[-1]
        return last

    return feed

"""Sample answers, for people to read beside the source's. No check rests on them."""

from collections.abc import Callable
from dataclasses import dataclass

from weightsmith.evaluate.metrics.logits import Logits

Feed = Callable[[list[int], int], Logits]
"""Takes the next ids and the first one's position, and gives the logits after the last."""


@dataclass(frozen=True)
class Question:
    text: str
    ids: list[int]
    most_tokens: int
    stop_ids: list[int]
    source_answer: list[int]


def greedy_answer(question: Question, feed: Feed) -> list[int]:
    answer: list[int] = []
    while len(answer) < question.most_tokens:
        ids, position = (answer[-1:], len(question.ids) + len(answer) - 1) if answer else (question.ids, 0)
        if (token := int(feed(ids, position).argmax())) in question.stop_ids:
            break
        answer.append(token)
    return answer


def without_cache(logits: Callable[[list[int]], Logits]) -> Feed:
    text: list[int] = []

    def feed(ids: list[int], position: int) -> Logits:
        text[position:] = ids
        last: Logits = logits(text)[-1]
        return last

    return feed

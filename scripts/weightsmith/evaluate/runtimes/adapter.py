"""What a runtime must offer, so that an artifact can be measured in it and can answer prompts."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

import numpy as np

from weightsmith.base.errors import UserError
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.reference.answers import Question, greedy_answer, without_cache
from weightsmith.evaluate.reference.expected import Expected, Window


class Adapter(ABC):
    """An artifact, loaded in its runtime. Only `logits` is needed; the other methods are there to be made faster."""

    title: str
    level = "ran"
    """It is `decoded` where another program stands in for the runtime."""
    wider = "a type with more bits"
    """What to ask for if the logits overflow."""
    gpu: str | None = None
    """The name of the GPU that it runs on, if it does."""

    @abstractmethod
    def logits(self, window: Window) -> Iterable[Logits]:
        """Gives the logits of every position of a text, whole or in parts."""

    def all_logits(self, windows: list[Window]) -> Iterator[Iterable[Logits]]:
        """Gives the logits of each text in turn."""
        return map(self.logits, windows)

    def logits_at(self, window: Window) -> Logits:
        """Returns the logits of the positions in a text's `rows` alone."""
        kept, start = [], 0
        for part in self.logits(window):
            kept.append(part[[row - start for row in window.rows if start <= row < start + len(part)]])
            start += len(part)
        return np.concatenate(kept)

    def last_logits(self, ids: list[int], count: int) -> Iterable[Logits]:
        """Gives the logits of a text's last `count` positions, whole or in parts."""
        return [np.concatenate(list(self.logits(Window(0, ids))))[-count:]]

    def answers(self, questions: list[Question]) -> list[list[int]]:
        """Generates greedy answers to one batch of questions."""
        feed = without_cache(lambda ids: np.concatenate(list(self.last_logits(ids, 1))))
        return [greedy_answer(question, feed) for question in questions]

    def answers_beside_source(self, questions: list[Question]) -> list[list[int]]:
        """Gives the same answers, for questions that hold the source's."""
        return self.answers(questions)

    def usable_windows(self, expected: Expected) -> list[Window]:
        """Returns the texts that it can run. Few runtimes can start one at a position above 0."""
        return [window for window in expected.windows if not window.start]

    def follow(self, ids: list[int]) -> tuple[Logits, list[float]] | None:
        """Feeds one token at a time, and returns the logits and seconds of each. None where speed means nothing."""
        return None

    def embed(self, ids: list[int]) -> Logits:
        """Returns an embedding model's vector for a text, or a reranker's chances of yes and no."""
        raise UserError(f"Weightsmith runs no embedding model or reranker in {self.title}. Ask for gguf-*.")

    def close(self) -> None:  # noqa: B027
        """Frees the model, where Python's collector would not."""

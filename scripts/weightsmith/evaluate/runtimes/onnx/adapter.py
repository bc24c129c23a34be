"""An ONNX folder in ONNX Runtime, on the CPU."""

import time
from functools import cached_property
from pathlib import Path

import numpy as np

from weightsmith.base.step import Job
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.reference.answers import Question
from weightsmith.evaluate.reference.expected import Expected, Window
from weightsmith.evaluate.runtimes.adapter import Adapter
from weightsmith.evaluate.runtimes.onnx.genai import GenAi
from weightsmith.evaluate.runtimes.onnx.session import Session, load_graph
from weightsmith.evaluate.runtimes.step import run_adapter
from weightsmith.model.names import GENAI_CONFIG

# The graph gives logits for every token of a prompt.
MOST_PROMPT_TOKENS = 1024
OWN_PRODUCER = "weightsmith"


class InGenAi(Adapter):
    """Any folder that GenAI loads. Only GenAI knows the inputs of every graph that its builder makes."""

    title = "ONNX Runtime GenAI"
    wider = "onnx-fp32"

    def __init__(self, folder: Path, threads: int) -> None:
        self._genai = GenAi(folder, threads)

    def logits(self, window: Window) -> list[Logits]:
        """Returns a text's logits in one part."""
        return [self._genai.prefill(window.ids)]

    def answers(self, questions: list[Question]) -> list[list[int]]:
        """Generates greedy answers with GenAI's own cache."""
        return self._genai.answers(questions)

    def follow(self, ids: list[int]) -> tuple[Logits, list[float]]:
        """Decodes one token at a time, and times each."""
        return self._genai.follow(ids)


class InSession(Adapter):
    """One of our own graphs, or one that has no GenAI config. Run directly, these take batches."""

    title = "ONNX Runtime"
    wider = "onnx-fp32 or onnx-portable-fp32"

    def __init__(self, folder: Path, threads: int, *, is_ours: bool) -> None:
        self._folder, self._threads, self._is_ours = folder, threads, is_ours

    @cached_property
    def _session(self) -> Session:
        return Session(self._folder, self._threads, exact=False)

    def usable_windows(self, expected: Expected) -> list[Window]:
        """Returns them all for our own graphs, which can start a text at any position."""
        return expected.windows if self._is_ours else super().usable_windows(expected)

    def logits(self, window: Window) -> list[Logits]:
        """Returns a text's logits in one part."""
        return [self._session.prefill(window)[0]]

    def answers(self, questions: list[Question]) -> list[list[int]]:
        """Generates greedy answers. The graphs take no padding on the left, so a batch has prompts of one length."""
        answers: dict[int, list[int]] = {}
        for length in {len(question.ids) for question in questions}:
            numbers = [number for number, question in enumerate(questions) if len(question.ids) == length]
            size = max(MOST_PROMPT_TOKENS // length, 1)
            for start in range(0, len(numbers), size):
                batch = numbers[start : start + size]
                answers.update(zip(batch, self._session.answers([questions[n] for n in batch]), strict=True))
        return [answers[number] for number in range(len(questions))]

    def follow(self, ids: list[int]) -> tuple[Logits, list[float]]:
        """Times a folder for GenAI in GenAI, as users run it."""
        if (self._folder / GENAI_CONFIG).exists():
            return GenAi(self._folder, self._threads).follow(ids)
        cache, rows, seconds = self._session.empty_cache(), [], []
        for position, id_ in enumerate(ids):
            started = time.perf_counter()
            logits, cache = self._session.step([id_], cache, position)
            seconds.append(time.perf_counter() - started)
            rows.append(logits[0])
        return np.stack(rows), seconds


def load(job: Job, *, exact: bool) -> Adapter:
    """Loads the folder with the activations that its graph asks for, whoever has written it."""
    folder = job.inputs / "artifact"
    is_ours = load_graph(folder).producer_name == OWN_PRODUCER
    if not is_ours and (folder / GENAI_CONFIG).exists():
        return InGenAi(folder, job.threads)
    return InSession(folder, job.threads, is_ours=is_ours)


def run(job: Job) -> None:
    """Measures the folder, or has it answer an exam."""
    run_adapter(load, job)

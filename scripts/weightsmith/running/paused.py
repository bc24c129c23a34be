"""A function that can stop in the middle, deep inside a model's `forward`, and wait for an answer from its caller."""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

import torch

_running = threading.local()


class _Abandoned(BaseException):
    """Ends a thread whose caller needs no more of it."""


class Paused:
    """Runs a function in a thread that only keeps its place: the caller waits for as long as it runs.

    Afterwards it waits with `question`, or has ended with `output` and has no question.
    """

    def __init__(self, function: Callable[[], Any]) -> None:
        self.question: Any = None
        self.output: Any = None
        self._answers: SimpleQueue[Any] = SimpleQueue()
        self._stops: SimpleQueue[BaseException | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, args=(function, torch.get_num_threads()), daemon=True)
        self._thread.start()
        self._wait()

    def answer(self, answer: Any) -> None:
        """Lets it go on, up to its next question or its end."""
        self.question = None
        self._answers.put(answer)
        del answer
        self._wait()

    def take_output(self) -> Any:
        """Returns what it has ended with, and keeps no hold on that."""
        output, self.output = self.output, None
        return output

    def abandon(self) -> None:
        """Ends it where it waits."""
        self.question = None
        self._answers.put(_Abandoned)
        self._thread.join()

    def _run(self, function: Callable[[], Any], threads: int) -> None:
        _running.paused = self
        torch.set_num_threads(threads)
        try:
            self.output = function()
        except BaseException as error:
            self._stops.put(error)
        else:
            self._stops.put(None)

    def _wait(self) -> None:
        if error := self._stops.get():
            raise error


def ask(question: Any) -> Any:
    """Stops the paused function that calls this, and returns its caller's answer."""
    paused: Paused = _running.paused
    paused.question = question
    paused._stops.put(None)
    if (answer := paused._answers.get()) is _Abandoned:
        raise _Abandoned
    return answer

"""The threads that share calibration's work, each with one thread of PyTorch's.

The work comes in pieces of a fixed size, so that their number changes no sum, as that of BLAS's threads would.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

import torch

WARMING_SIDE = 768

Result = TypeVar("Result")


class Workers(ThreadPoolExecutor):
    """A pool whose caller is one of the `threads`. From now on, PyTorch has one thread in the caller too."""

    def __init__(self, threads: int) -> None:
        super().__init__(threads, initializer=torch.set_num_threads, initargs=(1,))
        self.helpers = threads - 1
        torch.set_num_threads(1)
        together = threading.Barrier(threads + 1)
        for _ in range(threads):
            self.submit(_warm_blas, together)
        _warm_blas(together)

    def map(self, work: Callable[..., Result], *arguments: Iterable[Any]) -> Iterator[Result]:  # type: ignore[override]
        """Returns once all is done. The caller works too, since a piece can take less time than waking a thread."""
        waiting = deque(enumerate(zip(*arguments, strict=True)))
        results: dict[int, Result] = {}

        def work_off() -> None:
            while True:
                try:
                    number, own = waiting.popleft()
                except IndexError:
                    return
                results[number] = work(*own)

        helping = [self.submit(work_off) for _ in range(min(self.helpers, len(waiting) - 1))]
        try:
            work_off()
        finally:
            waiting.clear()
            wait(helping := [each for each in helping if not each.cancel()])
        for helper in helping:
            helper.result()
        return iter([results.pop(number) for number in range(len(results))])


def _warm_blas(together: threading.Barrier) -> None:
    """OpenBLAS multiplies small tiles at half its speed in a buffer that no larger product has been through.

    It has a buffer for each call that is under way, so all threads multiply at once.
    """
    square = torch.ones(WARMING_SIDE, WARMING_SIDE)
    together.wait()
    torch.mm(square, square)

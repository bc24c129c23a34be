"""The most memory that an engine takes: the GPU's, or on a Jetson the whole system's."""

import threading
from pathlib import Path

from weightsmith.evaluate.runtimes.engines import cuda
from weightsmith.meminfo import read_meminfo

SECONDS_BETWEEN_SAMPLES = 0.05


class PeakMemory:
    """Samples what is free, so other programs on the device count too."""

    def __init__(self, *, unified: bool) -> None:
        self._unified, self._done = unified, threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self.peak = 0

    def __enter__(self) -> "PeakMemory":
        if not self._unified:
            cuda.use_first_gpu()
        self._before = self._free()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def taken(self) -> int:
        return self._before - self._free()

    def _free(self) -> int:
        # On a Jetson, CUDA's own figure counts the page cache as taken.
        return read_meminfo(Path("/"))["MemAvailable"] if self._unified else cuda.free_bytes()

    def _watch(self) -> None:
        if not self._unified:
            cuda.use_first_gpu()
        last = False
        while not last:
            last = self._done.wait(SECONDS_BETWEEN_SAMPLES)
            self.peak = max(self.peak, self.taken())

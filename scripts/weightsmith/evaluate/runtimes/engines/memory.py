"""The most memory that an engine takes: the GPU's, on a Jetson the whole system's, or on a CPU its process's."""

import resource
import threading
from pathlib import Path

from weightsmith.base.jsonfiles import Json
from weightsmith.base.meminfo import read_meminfo
from weightsmith.evaluate.runtimes.engines import cuda

SECONDS_BETWEEN_SAMPLES = 0.05


class PeakMemory:
    """On a GPU it samples what is free, so other programs on the device count too."""

    def __init__(self, device: Json) -> None:
        self._is_cpu, self._done = not device["sm"], threading.Event()
        self.is_unified = self._is_cpu or bool(device["jetpack"])
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self.peak = 0

    def __enter__(self) -> "PeakMemory":
        if not self.is_unified:
            cuda.use_first_gpu()
        self._before = self._free()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def taken(self) -> int:
        """Returns the bytes that are in use now, beyond those at the start."""
        return self._before - self._free()

    def _free(self) -> int:
        if self._is_cpu:
            # Mapped weights are page cache, which the system counts as available.
            return -int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
        # On a Jetson, CUDA's own figure counts the page cache as taken.
        return read_meminfo(Path("/"))["MemAvailable"] if self.is_unified else cuda.free_bytes()

    def _watch(self) -> None:
        if not self.is_unified:
            cuda.use_first_gpu()
        last = False
        while not last:
            last = self._done.wait(SECONDS_BETWEEN_SAMPLES)
            self.peak = max(self.peak, self.taken())

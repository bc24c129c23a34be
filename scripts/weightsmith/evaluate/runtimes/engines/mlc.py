"""The step that runs a compiled MLC model. Only MLC's `DebugChat` gives logits."""

import sys
import time
from functools import partial
from importlib.util import find_spec
from types import ModuleType

import numpy as np

from weightsmith.base.jsonfiles import Json
from weightsmith.base.step import Job
from weightsmith.engines.vendor import import_from_image
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.runtimes.engines.observe import CACHED, PREFILL, Runtime, Trial, observe
from weightsmith.evaluate.runtimes.engines.records import Expectation

PREFILLS = 8


def run(job: Job) -> None:
    """Writes what the compiled model does in MLC."""
    observe(job, partial(Mlc, job))


class Mlc(Runtime):
    def __init__(self, job: Job, description: Json) -> None:
        self.title, folder = description["toolchain"], job.inputs / "engine"
        if not find_spec("pytest"):
            # DebugChat's package imports it, for helpers that we never call.
            sys.modules["pytest"] = ModuleType("pytest")
        self._chat = import_from_image("mlc_llm.testing.debug_chat").DebugChat(
            model=str(folder),
            model_lib=str(folder / description["file"]),
            debug_dir=job.scratch,
            device="cuda",
            disable_instrument=True,
        )

    def logits(self, ids: list[int]) -> Logits:
        """Returns every position's logits, by feeding one token at a time."""
        return np.stack(self._follow(ids, 1)[0])

    def trial(self, ids: list[int], expectation: Expectation) -> Trial:
        """Samples prefills of several lengths, and then decodes with the cache."""
        lengths = range(len(ids), 0, -max(len(ids) // PREFILLS, 1))
        prefill = {length - 1: self._follow(ids[:length], length)[0][0] for length in lengths}
        rows, seconds = self._follow(ids, start := len(ids) // 2)
        return Trial({PREFILL: prefill, CACHED: dict(enumerate(rows[1:], start))}, seconds)

    def _follow(self, ids: list[int], prompt: int) -> tuple[list[Logits], list[float]]:
        """A prefill gives only its last position's logits. The rest are decoded one by one."""
        logits, cache = self._chat._prefill(*self._chat._embed([ids[:prompt]]))
        rows, seconds = [logits.numpy().ravel()], []
        for token in ids[prompt:]:
            started = time.perf_counter()
            rows.append(self._chat._decode(token, cache).numpy().ravel())
            seconds.append(time.perf_counter() - started)
        return rows, seconds

"""An engine's own llama.cpp, with the model on the GPU where it was compiled for one."""

import time
from pathlib import Path

import numpy as np

from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.metrics.speed import GENERATED_TOKENS
from weightsmith.evaluate.reference.answers import Question
from weightsmith.evaluate.runtimes.engines import observe
from weightsmith.evaluate.runtimes.engines.observe import CACHED, PREFILL, Trial
from weightsmith.evaluate.runtimes.engines.records import Expectation
from weightsmith.evaluate.runtimes.llamacpp.library import MOST_TOKENS_AT_ONCE, Runtime, allocated
from weightsmith.evaluate.runtimes.llamacpp.looking import glance

# llama-server's default, which decides the size of its buffers.
SERVERS_BATCH = 512
# With every other type llama.cpp rounds the activations to 8 bits. Its KV cache is float16 with all.
ACTIVATIONS = {"f32": "float16", "f16": "float16", "bf16": "bfloat16"}


class LlamaCpp(observe.Runtime):
    def __init__(self, folder: Path, threads: int, description: Json) -> None:
        self.title, self._folder, self._tokens = description["toolchain"], folder, description["cache_tokens"]
        on_gpu = bool(description["device"]["sm"])
        self._runtime = Runtime(folder / description["file"], threads, exact=False, on_gpu=on_gpu)

    def activations(self, precision: str) -> str:
        """Returns the type of the activations, which is int8 for all quantised weights."""
        return ACTIVATIONS.get(precision, "int8")

    def spell(self, ids: list[int]) -> str:
        """Returns the text of these ids, by the file's own vocabulary."""
        return self._runtime.detokenize(ids)

    def answer(self, question: Question) -> list[int]:
        """Generates a greedy answer with the cache."""
        return self._runtime.answer(question)

    def logits(self, ids: list[int]) -> Logits:
        """Returns a text's logits, which are computed in batches."""
        with self._runtime.context(allocated(len(ids)), MOST_TOKENS_AT_ONCE) as context:
            starts = range(0, len(ids), MOST_TOKENS_AT_ONCE)
            parts = [self._runtime.decode(context, ids[at : at + MOST_TOKENS_AT_ONCE], at).copy() for at in starts]
        return np.concatenate(parts)

    def trial(self, ids: list[int], expectation: Expectation) -> Trial:
        """Runs the text at once and then token by token, and shows any projector a picture."""
        decode, half = self._runtime.decode, len(ids) // 2
        # As short as the expectation's context, since llama.cpp picks long rope's list by that.
        with self._runtime.context(allocated(len(ids)), len(ids)) as context:
            decode(context, ids[:half], 0)
            cached = {at: decode(context, [ids[at]], at)[0].copy() for at in range(half, len(ids))}
        rows, seconds = {PREFILL: dict(enumerate(self.logits(ids))), CACHED: cached}, []
        with self._runtime.context(self._tokens, min(SERVERS_BATCH, self._tokens)) as context:
            for position, id_ in enumerate(ids[:GENERATED_TOKENS]):
                started = time.perf_counter()
                decode(context, [id_], position)
                seconds.append(time.perf_counter() - started)
            return Trial(rows, seconds, picture=glance(self._runtime, self._folder))

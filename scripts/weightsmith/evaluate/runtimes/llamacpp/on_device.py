"""An engine's own llama.cpp, with the model on the GPU where it was compiled for one."""

import time
from pathlib import Path

import numpy as np

from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.metrics.logits import Comparison, Logits
from weightsmith.evaluate.metrics.speed import GENERATED_TOKENS
from weightsmith.evaluate.reference.answers import Question
from weightsmith.evaluate.runtimes.engines import observe
from weightsmith.evaluate.runtimes.engines.observe import CACHED, PREFILL, Trial
from weightsmith.evaluate.runtimes.engines.records import Expectation
from weightsmith.evaluate.runtimes.llamacpp.library import MOST_TOKENS_AT_ONCE, Runtime, cache_settings
from weightsmith.evaluate.runtimes.llamacpp.looking import glance
from weightsmith.model.gguf.cache import FLOAT_CACHE, MICRO_BATCH, allocated

# With every other type llama.cpp rounds the activations to 8 bits.
ACTIVATIONS = {"f32": "float16", "f16": "float16", "bf16": "bfloat16"}


class LlamaCpp(observe.Runtime):
    """Its quality and speed are those with the engine's KV cache. Its kernels are checked with one of float16."""

    def __init__(self, folder: Path, threads: int, description: Json, *, on_gpu: bool) -> None:
        self.title, self._folder, self._tokens = description["toolchain"], folder, description["cache_tokens"]
        self._cache = cache_settings(description.get("kv_cache", FLOAT_CACHE))
        self._runtime = Runtime(folder / description["file"], threads, exact=False, on_gpu=on_gpu)

    def close(self) -> None:
        """Frees the model."""
        self._runtime.close()

    def activations(self, precision: str) -> str:
        """Returns the type of the activations, which is int8 for all quantised weights."""
        return ACTIVATIONS.get(precision, "int8")

    def spell(self, ids: list[int]) -> str:
        """Returns the text of these ids, by the file's own vocabulary."""
        return self._runtime.detokenize(ids)

    def answer(self, question: Question) -> list[int]:
        """Generates a greedy answer with the cache."""
        return self._runtime.answer(question, **self._cache)

    def logits(self, ids: list[int]) -> Logits:
        """Returns a text's logits, which are computed in batches."""
        return self._logits(ids, self._cache)

    def trial(self, ids: list[int], expectation: Expectation) -> Trial:
        """Runs the text at once and then token by token, and shows any projector a picture."""
        cached = self._token_by_token(ids, {})
        rows, seconds, cache_kl = {PREFILL: dict(enumerate(self._logits(ids, {}))), CACHED: cached}, [], None
        if self._cache:
            comparison, rounded = Comparison(), self._token_by_token(ids, self._cache)
            comparison.add(np.stack(list(cached.values())), np.stack(list(rounded.values())))
            cache_kl = comparison.mean_kl
        with self._runtime.context(self._tokens, min(MICRO_BATCH, self._tokens), **self._cache) as context:
            for position, id_ in enumerate(ids[:GENERATED_TOKENS]):
                started = time.perf_counter()
                self._runtime.decode(context, [id_], position)
                seconds.append(time.perf_counter() - started)
            return Trial(rows, seconds, picture=glance(self._runtime, self._folder), cache_kl=cache_kl)

    def _logits(self, ids: list[int], cache: Json) -> Logits:
        with self._runtime.context(allocated(len(ids)), MOST_TOKENS_AT_ONCE, **cache) as context:
            starts = range(0, len(ids), MOST_TOKENS_AT_ONCE)
            parts = [self._runtime.decode(context, ids[at : at + MOST_TOKENS_AT_ONCE], at).copy() for at in starts]
        return np.concatenate(parts)

    def _token_by_token(self, ids: list[int], cache: Json) -> dict[int, Logits]:
        decode, half = self._runtime.decode, len(ids) // 2
        # As short as the expectation's context, since llama.cpp picks long rope's list by that.
        with self._runtime.context(allocated(len(ids)), len(ids), **cache) as context:
            decode(context, ids[:half], 0)
            return {at: decode(context, [ids[at]], at)[0].copy() for at in range(half, len(ids))}

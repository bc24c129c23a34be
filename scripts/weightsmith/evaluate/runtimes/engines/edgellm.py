"""The step that runs an engine in TensorRT Edge-LLM, which takes text and shows only its best tokens."""

import time
from functools import partial
from typing import Any

import numpy as np

from weightsmith.base.jsonfiles import Json
from weightsmith.base.step import Job
from weightsmith.engines.edgellm import load_edgellm
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.metrics.speed import GENERATED_TOKENS
from weightsmith.evaluate.runtimes.engines.observe import PREFILL, Runtime, Trial, observe
from weightsmith.evaluate.runtimes.engines.records import Expectation
from weightsmith.records.verdict import CheckFailed

MOST_SHOWN = 50
GAP = (
    f"Edge-LLM shows only its {MOST_SHOWN} best tokens after a text. So the KL is a lower bound, there is no "
    "perplexity, and decoding with the cache was timed but not compared."
)


def run(job: Job) -> None:
    """Writes what the engine does in Edge-LLM."""
    observe(job, partial(EdgeLlm, job))


class EdgeLlm(Runtime):
    def __init__(self, job: Job, description: Json) -> None:
        self.title, self._native = description["toolchain"], load_edgellm()
        self._runtime = self._native.LLMRuntime(
            str(job.inputs / "engine"), "", {}, "", self._native.ContextCacheConfig()
        )
        self._runtime.capture_decoding_cuda_graph()

    def logits(self, ids: list[int]) -> None:
        """Returns None, since Edge-LLM shows only its best tokens."""
        return

    def trial(self, ids: list[int], expectation: Expectation) -> Trial:
        """Gets the best tokens after each of the expectation's prompts, and times a generation."""
        prompts = [prompt for prompt in expectation.prompts if prompt["tokens"] <= len(ids)]
        if not prompts:
            raise CheckFailed(
                "token ids",
                "Every prefix of the evaluation text gets other ids when it is tokenised again. "
                "Name another text in options.eval.text.",
            )
        rows = {prompt["tokens"] - 1: self._best_after(prompt, expectation.logits.shape[1]) for prompt in prompts}
        started = time.perf_counter()
        count = len(self._ask(prompts[0]["text"], min(GENERATED_TOKENS, len(ids)), 0).output_ids[0])
        return Trial({PREFILL: rows}, [(time.perf_counter() - started) / max(count, 1)], gaps=[GAP])

    def _best_after(self, prompt: Json, vocabulary: int) -> Logits:
        # Whether the runtime puts a BOS before a plain text is its own choice.
        for text in dict.fromkeys((prompt["opening"] + prompt["text"], prompt["text"])):
            response = self._ask(text, 1, MOST_SHOWN)
            if response.prompt_token_counts[0] == prompt["tokens"]:
                row = np.full(vocabulary, np.nan, np.float32)
                for entry in response.logprobs[0][0]:
                    row[entry.token_id] = entry.logprob
                return row
        detail = (
            f"Edge-LLM makes {response.prompt_token_counts[0]} tokens of {text!r}, and the source {prompt['tokens']}."
        )
        raise CheckFailed("token ids", detail)

    def _ask(self, text: str, count: int, shown: int) -> Any:
        message, request = self._native.Message(), self._native.LLMGenerationRequest()
        message.role, message.contents = "user", [self._native.MessageContent("text", text)]
        request.requests = [self._native.Request(messages=[message])]
        request.apply_chat_template = request.add_generation_prompt = False
        request.temperature, request.top_p, request.top_k = 1.0, 1.0, 1
        request.max_generate_length, request.num_logprobs = count, shown
        return self._runtime.handle_request(request)

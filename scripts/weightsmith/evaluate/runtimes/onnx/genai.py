"""A folder in ONNX Runtime GenAI, as a user loads it, but always on the CPU."""

import json
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime_genai as genai

from weightsmith.base.jsonfiles import Json
from weightsmith.base.step import Job
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.metrics.speed import GENERATED_TOKENS
from weightsmith.evaluate.reference.answers import Question, greedy_answer
from weightsmith.evaluate.reference.expected import Expected
from weightsmith.evaluate.runtimes.clock import on_fixed_day
from weightsmith.evaluate.runtimes.observed import Observed, Sample
from weightsmith.records.verdict import CheckFailed


class GenAi:
    def __init__(self, folder: Path, threads: int) -> None:
        try:
            config = genai.Config(str(folder))
            config.clear_providers()
            config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
            self._model = genai.Model(config)
            self._tokenizer = genai.Tokenizer(self._model)
        except RuntimeError as error:
            raise CheckFailed("runs in ONNX Runtime GenAI", f"It can't load the folder: {error}") from None

    def stop_ids(self) -> list[int]:
        """Returns the tokens at which GenAI ends a generation."""
        return list(map(int, self._tokenizer.eos_token_ids))

    def tokenize(self, text: str, *, framed: bool) -> list[int]:
        """Returns the ids of GenAI's own tokenizer, with any BOS if `framed`, or none for a text that it refuses."""
        self._tokenizer.update_options(add_special_tokens=json.dumps(framed))
        try:
            return list(map(int, self._tokenizer.encode(text)))
        # It refuses the empty string, for one.
        except RuntimeError:
            return []

    def chat_prompt(self, probe: Json) -> Json:
        """Returns the `text` and `ids` that GenAI's template engine makes of a chat, or an `error`."""
        tools = {"tools": json.dumps(probe["tools"])} if "tools" in probe else {}
        try:
            text = self._tokenizer.apply_chat_template(json.dumps(probe["messages"], ensure_ascii=False), **tools)
        except RuntimeError as error:
            return {"error": str(error)}
        return {"text": text, "ids": self.tokenize(text, framed=False)}

    def prefill(self, ids: list[int]) -> Logits:
        """Returns the logits of every position of a text."""
        generator = self._generator(len(ids))
        try:
            generator.append_tokens(ids)
        except RuntimeError as error:
            raise CheckFailed("runs in ONNX Runtime GenAI", f"It can't run the graph on the CPU: {error}") from None
        return np.array(generator.get_output("logits")[0], np.float32)

    def _generator(self, length: int) -> Any:
        params = genai.GeneratorParams(self._model)
        params.set_search_options(max_length=length, min_length=0, do_sample=False, num_beams=1)
        return genai.Generator(self._model, params)

    def answers(self, questions: list[Question]) -> list[list[int]]:
        """Generates greedy answers one by one, since not all of the builder's graphs take a batch."""
        return list(map(self._answer, questions))

    def _answer(self, question: Question) -> list[int]:
        generator = self._generator(len(question.ids) + question.most_tokens)

        def feed(ids: list[int], position: int) -> Logits:
            generator.append_tokens(ids)
            return np.array(generator.get_logits()).reshape(-1)

        return greedy_answer(question, feed)

    def follow(self, ids: list[int]) -> tuple[Logits, list[float]]:
        """Feeds one token at a time. Returns the logits after each, and the seconds that each took."""
        generator, rows, seconds = self._generator(len(ids) + 1), [], []
        for id_ in ids:
            started = time.perf_counter()
            generator.append_tokens([id_])
            rows.append(np.array(generator.get_logits()).reshape(-1))
            seconds.append(time.perf_counter() - started)
        return np.stack(rows), seconds


def with_genai(observed: Observed, runtime: GenAi, expected: Expected, activations: str, job: Job) -> Observed:
    """Adds what GenAI does token by token, and with its own tokenizer."""
    # One less, since it stops at the context's end.
    logits, _ = runtime.follow(expected.windows[0].ids[:-1][:GENERATED_TOKENS])
    sample = Sample("logits in GenAI", 0, list(range(len(logits))), activations).save(logits, job.output)
    with on_fixed_day(job.scratch):
        chats = [runtime.chat_prompt(probe) for probe in expected.chats]
    return replace(
        observed,
        token_ids={text: runtime.tokenize(text, framed=True) for text in expected.token_ids if text},
        stop_ids=runtime.stop_ids(),
        chats=chats,
        samples=[*observed.samples, sample],
    )

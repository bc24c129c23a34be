"""The step that runs a vLLM engine in its real server, with the flags that `serve` gives it.

It uses only the server's public routes, since each platform's image has another version.
"""

import os
import re
import sys
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.base.step import Job
from weightsmith.engines.folder import DESCRIPTION
from weightsmith.evaluate.exams.answering import answer_prompts
from weightsmith.evaluate.exams.exam import read_exam
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.metrics.speed import GENERATED_TOKENS
from weightsmith.evaluate.reference.answers import Question, greedy_answer
from weightsmith.evaluate.reference.expected import Window, read_expected
from weightsmith.evaluate.runtimes.adapter import Adapter
from weightsmith.evaluate.runtimes.client import Client, Refusal, running_server
from weightsmith.evaluate.runtimes.engines import observe
from weightsmith.evaluate.runtimes.engines.observe import PREFILL, Trial
from weightsmith.evaluate.runtimes.engines.records import Expectation
from weightsmith.evaluate.runtimes.serving import describe_engine
from weightsmith.evaluate.runtimes.vllm.serve import MAIN_MODULE, ON_LOOPBACK, QUIET, model_flags
from weightsmith.model.names import CONFIG, GENERATION_CONFIG
from weightsmith.model.tokenizer import FIXED_DAY

LISTED_TOKENS = 128
# Some chat templates print the date, and the source's prompts are from that day.
ON_A_FIXED_DAY = f"""
import datetime, runpy, types
from transformers.utils import chat_template_utils
chat_template_utils.datetime = types.SimpleNamespace(now=lambda: {FIXED_DAY!r})
runpy.run_module({MAIN_MODULE!r}, run_name="__main__")
"""
GREEDY = {"temperature": 0, "repetition_penalty": 1, "return_token_ids": True, "return_tokens_as_token_ids": True}
NO_PICTURE = "vLLM was shown no picture, so its vision part was loaded and not run."
LOWER_BOUND = f"vLLM lists its {LISTED_TOKENS} likeliest tokens, so the KL is slightly lower than with all of them."


class Vllm(Adapter):
    """Its logits are the log probabilities of the likeliest tokens and of the next one, among NaNs."""

    def __init__(self, client: Client, folder: Path, description: Json) -> None:
        config = read_json(folder / CONFIG)
        self.client, self.title, self._limits = client, description["toolchain"], description["limits"]
        self._width = (config.get("text_config") or config)["vocab_size"]

    def complete(self, ids: list[int], most_tokens: int, **more: object) -> Json:
        """Returns the server's greedy choice for a prompt."""
        request = {"prompt": ids, "max_tokens": most_tokens, **GREEDY, **more}
        choice: Json = self.client.ask("/v1/completions", request)["choices"][0]
        return choice

    def logits(self, window: Window) -> Iterable[Logits]:
        """Returns a text's rows in one part. They are all NaN where the server has that."""
        rows = np.full((len(window.ids), self._width), np.nan, np.float32)
        try:
            choice = self.complete(window.ids, 1, prompt_logprobs=LISTED_TOKENS, logprobs=LISTED_TOKENS)
        except Refusal as refusal:
            # JSON has no NaN.
            if re.search(r"\bnan\b|Out of range float", str(refusal), re.IGNORECASE):
                return [rows]
            raise
        listed = [{key: each["logprob"] for key, each in row.items()} for row in choice["prompt_logprobs"][1:]]
        for row, logs in zip(rows, [*listed, *choice["logprobs"]["top_logprobs"]], strict=True):
            row[[int(key.removeprefix("token_id:")) for key in logs]] = np.array(list(logs.values()), np.float32)
        return [rows]

    def answers(self, questions: list[Question]) -> list[list[int]]:
        """Generates as many answers at once as the engine takes."""
        with ThreadPoolExecutor(self._limits["batch"]) as pool:
            return list(pool.map(self._answer, questions))

    def _answer(self, question: Question) -> list[int]:
        if (room := self._limits["context"] - len(question.ids)) < question.most_tokens:
            raise UserError(
                f"A prompt and its answer take up to {len(question.ids) + question.most_tokens:,} tokens, and the "
                f"engine's context has {room + len(question.ids):,}. Raise options.engine.context."
            )
        tokens = iter(
            self.complete(question.ids, question.most_tokens, ignore_eos=True, stop_token_ids=question.stop_ids)[
                "token_ids"
            ]
        )
        # Replayed, so that the answer ends by the same rules as any other runtime's.
        return greedy_answer(question, lambda *_: np.arange(self._width) == next(tokens))


class OnDevice(observe.Runtime):
    has_own_process = lists_likeliest = True

    def __init__(self, server: Vllm, job: Job, description: Json) -> None:
        self.title, self._server, self._job, self._description = server.title, server, job, description

    def activations(self, precision: str) -> str:
        """Returns the narrowest type. A GPU with kernels for FP8 rounds them to that, and the oracle does not."""
        return "int8" if precision == "fp8" else "bfloat16"

    def answer(self, question: Question) -> list[int]:
        """Generates a greedy answer."""
        return self._server.answers([question])[0]

    def logits(self, ids: list[int]) -> Logits:
        """Returns a text's likeliest tokens."""
        return next(iter(self._server.logits(Window(0, ids))))

    def trial(self, ids: list[int], expectation: Expectation) -> Trial:
        """Runs the text, generates from its start, and asks for the prompts of chats and for the tokens that stop."""
        rows, opening = self.logits(ids), ids[: len(ids) // 4]
        if np.isnan(rows).all(axis=1).any():
            return Trial({PREFILL: dict(enumerate(rows))}, [])
        count = min(GENERATED_TOKENS, len(ids) - len(opening))
        first, (generated, whole) = self._timed(opening, 1)[1], self._timed(opening, count)
        without_cache = self.logits(opening + generated)[len(opening) - 1 : -1]
        regrets = [float(np.nanmax(row) - row[id_]) for row, id_ in zip(without_cache, generated, strict=True)]
        return Trial(
            rows={PREFILL: dict(enumerate(rows))},
            seconds=[max(whole - first, whole / count) / (count - 1)] * count,
            regrets=regrets,
            gaps=[NO_PICTURE] if self._description["vllm"]["has_vision"] else [],
            chats=[self._prompt(probe) for probe in read_expected(self._job.inputs / "reference").chats],
            stop_ids=self._stop_ids(opening, expectation),
            draft_acceptance=self._draft_acceptance(),
            notes=[LOWER_BOUND],
        )

    def _timed(self, ids: list[int], count: int) -> tuple[list[int], float]:
        started = time.perf_counter()
        return self._server.complete(ids, count, ignore_eos=True)["token_ids"], time.perf_counter() - started

    def _prompt(self, probe: Json) -> list[int] | None:
        request = {"messages": probe["messages"], **({"tools": probe["tools"]} if probe.get("tools") else {})}
        try:
            ids: list[int] = self._server.client.ask("/tokenize", request)["tokens"]
        except Refusal as refusal:
            print(refusal)
            return None
        return ids

    def _stop_ids(self, ids: list[int], expectation: Expectation) -> list[int]:
        """Makes it say each token that the source or one of its files stops at, and sees whether it goes on."""
        folder, candidates = self._job.inputs / "engine", set(expectation.stop_ids)
        for name in (CONFIG, GENERATION_CONFIG):
            stated = read_json(folder / name).get("eos_token_id")
            candidates |= {id_ for id_ in (stated if isinstance(stated, list) else [stated]) if id_ is not None}
        # The first token of an answer is not drafted, so this works beside a draft too.
        said = {id_: self._server.complete(ids, 1, allowed_token_ids=[id_]) for id_ in sorted(candidates)}
        return [id_ for id_, choice in said.items() if choice["finish_reason"] == "stop"]

    def _draft_acceptance(self) -> float | None:
        metrics = self._server.client.text_of("/metrics")
        drafted, accepted = (
            sum(map(float, re.findall(rf"^vllm:spec_decode_num_{kind}_tokens_total\S* (\S+)", metrics, re.MULTILINE)))
            for kind in ("draft", "accepted")
        )
        return accepted / drafted if drafted else None


def run(job: Job) -> None:
    """Writes what the engine does, or its answers to an exam."""
    folder = job.inputs / "engine"
    os.environ |= QUIET | ON_LOOPBACK
    with ExitStack() as started:

        def start(description: Json) -> Vllm:
            flags = model_flags(describe_engine(description, []), folder)
            command = [sys.executable, "-c", ON_A_FIXED_DAY, "serve", *flags, "--max-logprobs", LISTED_TOKENS, "--uds"]
            return Vllm(started.enter_context(running_server("vLLM", command, job.scratch)), folder, description)

        if (job.inputs / "exam").exists():
            answer_prompts(start(read_json(folder / DESCRIPTION)), read_exam(job.inputs / "exam")).save(job.output)
        else:
            observe.observe(job, lambda description: OnDevice(start(description), job, description))

"""A GGUF file in llama.cpp, on the CPU or on the GPU."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from typing import Any

import numpy as np

from weightsmith.base.step import Job
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.reference.answers import Question, greedy_answers, known_part
from weightsmith.evaluate.reference.expected import Expected, Window
from weightsmith.evaluate.runtimes.adapter import Adapter
from weightsmith.evaluate.runtimes.llamacpp.kernels import KERNEL, faster_kernels
from weightsmith.evaluate.runtimes.llamacpp.library import MOST_TOKENS_AT_ONCE, Runtime, Token
from weightsmith.evaluate.runtimes.llamacpp.windows import context_for, model_file, parts_of, usable_windows
from weightsmith.evaluate.runtimes.step import work_of
from weightsmith.model.gguf.cache import allocated
from weightsmith.model.gguf.header import read_header

SMALL_VOCABULARY = 1 << 16


class LlamaCpp(Adapter):
    title = "llama.cpp"
    wider = "gguf-bf16 or gguf-f32"

    def __init__(self, job: Job, *, exact: bool) -> None:
        path, runs_batches = model_file(job.inputs / "artifact"), work_of(job) in ("quality", "samples")
        self.gpu = job.params.get("gpu")
        self._has_faster_kernels = runs_batches and not exact and not self.gpu and KERNEL.exists()
        # Those take no repacked matrix, and no stack of experts, which ggml multiplies faster once it is repacked.
        repacks = not self._has_faster_kernels or any("_exps." in each.name for each in read_header(path)[1])
        self._runtime = Runtime(path, job.threads, exact=exact, on_gpu=bool(self.gpu), repacks=repacks)

    def usable_windows(self, expected: Expected) -> list[Window]:
        """Returns the texts on which llama.cpp picks the source's rotary frequencies."""
        return usable_windows(expected)

    def logits(self, window: Window) -> Iterator[Logits]:
        """Gives a text's logits in parts, each of which lasts until the next is asked for."""
        # A larger batch unpacks the weights less often, and with a small vocabulary its logits take no more memory.
        parts = parts_of(window, MOST_TOKENS_AT_ONCE * (2 if self._runtime.size <= SMALL_VOCABULARY else 1))
        with self._runtime.context(context_for(window), len(parts[0]), **self._for_batches()) as context:
            for part in parts:
                yield self._runtime.decode(context, window.ids[part[0] : part[-1] + 1], window.start + part[0])

    def logits_at(self, window: Window) -> Logits:
        """Computes the logits of the window's `rows` alone."""
        rows = set(window.rows)
        tokens = [Token(id_, position, position in rows) for position, id_ in enumerate(window.ids)]
        with self._runtime.context(context_for(window), MOST_TOKENS_AT_ONCE) as context:
            return np.concatenate(list(self._decoded(context, tokens)))

    def last_logits(self, ids: list[int], count: int) -> Iterator[Logits]:
        """Computes the logits of the last `count` positions alone."""
        tokens = [Token(id_, position, position >= len(ids) - count) for position, id_ in enumerate(ids)]
        with self._runtime.context(allocated(len(ids)), min(len(ids), MOST_TOKENS_AT_ONCE)) as context:
            yield from self._decoded(context, tokens)

    def answers(self, questions: list[Question]) -> list[list[int]]:
        """Generates greedy answers in one context, which has a sequence for each question."""
        return self._generated(questions)

    def answers_beside_source(self, questions: list[Question]) -> list[list[int]]:
        """Reads all the source's answers in one batch, and generates only what follows a difference."""
        tokens = [
            Token(id_, position, position >= len(question.ids) - 1, number)
            for number, question in enumerate(questions)
            for position, id_ in enumerate(question.ids + question.source_answer)
        ]
        with self._context_for(questions, kv_unified=True) as context:
            picks = iter([pick for part in self._decoded(context, tokens) for pick in part.argmax(axis=1).tolist()])
        known = [known_part(each, list(islice(picks, len(each.source_answer) + 1))) for each in questions]
        answers = [answer for answer, _ in known]
        if going_on := [number for number, (_, has_ended) in enumerate(known) if not has_ended]:
            generated = self._generated([questions[n] for n in going_on], [answers[n] for n in going_on])
            for number, answer in zip(going_on, generated, strict=True):
                answers[number] = answer
        return answers

    def _generated(self, questions: list[Question], begun: Sequence[list[int]] = ()) -> list[list[int]]:
        count = len(questions)
        positions = [0] * count

        def feed(sequences: list[list[int]]) -> Logits:
            tokens = []
            for number, ids in enumerate(sequences):
                tokens += [Token(id_, positions[number] + n, n == len(ids) - 1, number) for n, id_ in enumerate(ids)]
                positions[number] += len(ids)
            found = np.concatenate(list(self._decoded(context, tokens)))
            logits = np.zeros((count, found.shape[1]), found.dtype)
            logits[[bool(ids) for ids in sequences]] = found
            return logits

        with self._context_for(questions, kv_unified=bool(begun)) as context:
            return greedy_answers(questions, feed, begun)

    def follow(self, ids: list[int]) -> tuple[Logits, list[float]]:
        """Decodes one token at a time, and times each."""
        rows, seconds = [], []
        with self._runtime.context(allocated(len(ids)), len(ids)) as context:
            for position, id_ in enumerate(ids):
                started = time.perf_counter()
                logits = self._runtime.decode(context, [id_], position)
                seconds.append(time.perf_counter() - started)
                rows.append(logits[0].copy())
        return np.stack(rows), seconds

    def embed(self, ids: list[int]) -> Logits:
        """Returns a text's vector, pooled as the file says."""
        return self._runtime.embed(ids)

    def close(self) -> None:
        """Frees the model."""
        self._runtime.close()

    def _for_batches(self) -> dict[str, Any]:
        """Returns the settings of a context that is given many tokens at once."""
        return {"cb_eval": faster_kernels(self._runtime.threads)} if self._has_faster_kernels else {}

    def _context_for(self, questions: list[Question], *, kv_unified: bool) -> AbstractContextManager[int]:
        """Without a unified cache, llama.cpp cuts a batch wherever one of its sequences ends."""
        count, length = len(questions), allocated(max(len(each.ids) + each.most_tokens for each in questions))
        settings = {"n_seq_max": count, "kv_unified": kv_unified, **self._for_batches()}
        return self._runtime.context(count * length, MOST_TOKENS_AT_ONCE, **settings)

    def _decoded(self, context: int, tokens: list[Token]) -> Iterator[Logits]:
        for start in range(0, len(tokens), MOST_TOKENS_AT_ONCE):
            yield self._runtime.decode_tokens(context, tokens[start : start + MOST_TOKENS_AT_ONCE]).copy()

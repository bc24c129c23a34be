"""Stands in for a model in the harness. It frames each request as the harness's own transformers backend does."""

from bisect import bisect_left
from pathlib import Path
from typing import Any

import tokenizers
from lm_eval.api.model import TemplateLM
from lm_eval.models.utils import normalize_gen_kwargs, postprocess_generated_text
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import read_json
from weightsmith.evaluate.exams.exam import Exam, Passage, Replies
from weightsmith.evaluate.exams.harness.files import OPTION
from weightsmith.evaluate.reference.answers import Question
from weightsmith.model.framing import stop_ids_of

# The logits of a longer text that is scored would take gigabytes.
MOST_TOKENS = 4096


class StandIn(TemplateLM):  # type: ignore[misc]
    """Writes down what it is asked. With `replies` to the same requests it answers from those, and else with blanks."""

    def __init__(self, checkpoint: Path, replies: Replies | None = None) -> None:
        super().__init__()
        self.exam, self._replies = Exam([], []), replies
        self._tokenizer = tokenizers.Tokenizer.from_file(str(checkpoint / "tokenizer.json"))
        self._special, config = read_json(checkpoint / "tokenizer_config.json"), read_json(checkpoint / "config.json")
        self._context = (config.get("text_config") or config).get("max_position_embeddings") or MOST_TOKENS
        self._length, self._stop_ids = min(self._context, MOST_TOKENS), stop_ids_of(checkpoint)

    def _special_id(self, name: str) -> int | None:
        token = self._special.get(name)
        return self._tokenizer.token_to_id(token["content"] if isinstance(token, dict) else token) if token else None

    @property
    def eot_token_id(self) -> int:
        """Returns the token that ends a text: the EOS, or else the first stop id."""
        return next(id_ for id_ in (self._special_id("eos_token"), *self._stop_ids, 0) if id_ is not None)

    @property
    def prefix_token_id(self) -> int:
        """Returns the token that stands for an empty context: the BOS, or else the EOS."""
        return self.eot_token_id if (bos := self._special_id("bos_token")) is None else bos

    def tok_encode(self, string: str, add_special_tokens: bool | None = None, **_: Any) -> list[int]:
        """Returns a text's ids, with no second BOS where it starts with one."""
        if add_special_tokens is None:
            add_special_tokens = not string.startswith(str(self._tokenizer.id_to_token(self.prefix_token_id)))
        return list(self._tokenizer.encode(string, add_special_tokens=add_special_tokens).ids)

    def _loglikelihood_tokens(self, requests: list[Any], **_: Any) -> list[tuple[float, bool]]:
        return [self._likelihood(context, ending) for _, context, ending in requests]

    def _likelihood(self, context: list[int], ending: list[int]) -> tuple[float, bool]:
        # The harness cuts a text to the model's context. Cutting it any shorter would give other scores than it does.
        length = min(len(context) + len(ending) - 1, self._context)
        if not 0 < len(ending) <= self._length or length > self._length:
            raise UserError(
                f"A task of {OPTION} scores a text of {len(context) + len(ending):,} tokens, and the limit is "
                f"{self._length:,}. Lower its `num_fewshot`, or leave it out."
            )
        self.exam.passages.append(Passage(context[len(ending) - self._length - 1 :], ending))
        if self._replies is None:
            return 0.0, False
        likelihood, is_greedy = self._replies.likelihoods[len(self.exam.passages) - 1]
        return likelihood, is_greedy

    def loglikelihood_rolling(self, requests: list[Any], **_: Any) -> list[float]:
        """Returns each whole text's log probability, summed over windows."""
        texts = (self.tok_encode(request.args[0]) for request in requests)
        windows = (get_rolling_token_windows(ids, self.prefix_token_id, self._length, 1) for ids in texts)
        return [sum(self._likelihood(*make_disjoint_window(each))[0] for each in own) for own in windows]

    def generate_until(self, requests: list[Any], **_: Any) -> list[str]:
        """Returns each prompt's answer, up to its first stop text."""
        return [self._generated(request.args[0], normalize_gen_kwargs(request.args[1])) for request in requests]

    def _generated(self, prompt: str, settings: dict[str, Any]) -> str:
        ids, most = self.tok_encode(prompt), settings["max_gen_toks"]
        if len(ids) + most > self._context:
            raise UserError(
                f"A task of {OPTION} asks for an answer of up to {most:,} tokens to a prompt of {len(ids):,}, and the "
                f"model's context holds {self._context:,}. Write a task file with a lower "
                "`generation_kwargs.max_gen_toks` or `num_fewshot`, or leave it out."
            )
        self.exam.questions.append(Question("", ids, most, [*self._stop_ids, self.eot_token_id], []))
        self.exam.stop_texts.append([stop for stop in settings["until"] if stop])
        if not self.exam.spellings:
            self.exam.spellings.extend(self._spellings())
        answer = self._replies.answers[len(self.exam.questions) - 1] if self._replies else []
        text = self._tokenizer.decode(self._up_to_a_stop(answer, settings["until"]))
        return str(postprocess_generated_text(text, settings["until"], None))

    def _spellings(self) -> list[str]:
        """Each token is decoded after another one, so that it keeps the space with which it begins."""
        before = self._tokenizer.encode("a", add_special_tokens=False).ids
        pairs = [[*before, id_] for id_ in range(self._tokenizer.get_vocab_size())]
        skipped = len(self._tokenizer.decode(before, skip_special_tokens=False))
        return [text[skipped:] for text in self._tokenizer.decode_batch(pairs, skip_special_tokens=False)]

    def _up_to_a_stop(self, answer: list[int], stops: list[str]) -> list[int]:
        """The harness also stops at a special token that spells a stop, although its text then leaves that out."""

        def has_a_stop(end: int) -> bool:
            spelled = self._tokenizer.decode(answer[:end], skip_special_tokens=False)
            return any(stop and stop in spelled for stop in stops)

        return answer[: bisect_left(range(len(answer)), True, key=has_a_stop)]

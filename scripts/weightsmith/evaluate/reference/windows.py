"""Cuts the evaluation text into windows, and says of each token whether it is scored, and as which kind of text."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import tokenizers

from weightsmith.base.errors import TemplateRefusal, UserError
from weightsmith.base.evaluation_text import OPTION
from weightsmith.base.jsonfiles import Json
from weightsmith.base.rows import Chat, RenderChat, texts_and_chats
from weightsmith.evaluate.metrics.logits import UNSCORED
from weightsmith.evaluate.reference.expected import Window
from weightsmith.evaluate.reference.spans import ALL_KEPT, FAR_STRIDE, NEAR_TOKENS
from weightsmith.model.framing import opening_ids

WINDOW_TOKENS = 1024
FEWEST_TOKENS = 32
LONG_ROPE_TOKENS = 256
# No real text averages more, so the rest of a long one need not be tokenised.
CHARACTERS_A_TOKEN = 32
LONGEST_KIND = 40
# It begins and ends as no answer does.
PLACEHOLDER = "\ue000"


def labelled_tokens(
    path: Path, tokenizer: tokenizers.Tokenizer, render: RenderChat, most: int, *, answers_only: bool
) -> tuple[list[int], list[str]]:
    """Returns the text's first `most` ids, and the kind of text that each is scored as."""
    ids: list[int] = []
    kinds: list[str] = []
    scored: list[bool] = []
    for document, row in texts_and_chats(path, OPTION):
        text = document if isinstance(document, str) else document.as_text(render)
        encoding = tokenizer.encode(text[: most * CHARACTERS_A_TOKEN] + "\n\n", add_special_tokens=False)
        offsets = encoding.offsets[: most - len(ids)]
        ids += encoding.ids[: len(offsets)]
        kinds += [_kind(document, row)] * len(offsets)
        if answers_only and isinstance(document, Chat) and _has_answers(document):
            spans = list(_answer_spans(document, render, offsets[-1][1]))
            # The token that starts where an answer stops is the one that ends the turn.
            scored += [any(end > first and start <= last for first, last in spans) for start, end in offsets]
        else:
            scored += [True] * len(offsets)
        if len(ids) >= most:
            break
    if len(ids) < FEWEST_TOKENS:
        raise UserError(f"{OPTION} has {len(ids)} tokens. Give a text of at least {FEWEST_TOKENS}.")
    if sum(scored) < FEWEST_TOKENS:
        return ids, kinds
    return ids, [kind if counts else UNSCORED for kind, counts in zip(kinds, scored, strict=True)]


def _has_answers(chat: Chat) -> bool:
    return any(turn["role"] == "assistant" for turn in chat.messages)


def _kind(document: str | Chat, row: object) -> str:
    named = row.get("kind") if isinstance(row, dict) else None
    if isinstance(named, str) and named.strip():
        return " ".join(named.split())[:LONGEST_KIND]
    return "text" if isinstance(document, str) else "chat"


def _answer_spans(chat: Chat, render: RenderChat, until: int) -> Iterator[tuple[int, int]]:
    """Templates rewrite thoughts and tool calls, so an answer is whatever changes when another one takes its place."""
    text, messages = chat.as_text(render), chat.messages
    for number, turn in enumerate(messages):
        if turn["role"] != "assistant":
            continue
        earlier = replace(chat, messages=[*messages[:number], {"role": "assistant", "content": PLACEHOLDER}])
        try:
            whole, others = text, replace(chat, messages=earlier.messages + messages[number + 1 :]).as_text(render)
        except TemplateRefusal:
            # Some templates take a tool's reply only after its call, so the chat has to end with this turn.
            whole, others = replace(chat, messages=messages[: number + 1]).as_text(render), earlier.as_text(render)
        before, _, after = others.partition(PLACEHOLDER)
        first = len(os.path.commonprefix([before, whole]))
        if first > until:
            return
        yield first, len(whole) - len(os.path.commonprefix([after[::-1], whole[first:][::-1]]))


def cut_into_windows(ids: list[int], kinds: list[str], tokenizer: tokenizers.Tokenizer, settings: Json) -> list[Window]:
    """Returns windows that no limit in `settings` cuts short, and one more for long rope's second list."""
    opening = opening_ids(tokenizer)
    limits = (WINDOW_TOKENS, settings["context"], settings["sliding_window"], settings["short_context"])
    length = max(min(filter(None, limits)), len(opening) + 2)
    step, windows = length - len(opening), []
    for start in range(0, len(ids), step):
        own = opening + ids[start : start + step]
        # A position counts as the token that it predicts.
        places = (start + position - len(opening) + 1 for position in range(len(own)))
        if len(own) >= min(FEWEST_TOKENS, length):
            windows.append(Window(start // step, own, kinds=[kinds[min(max(n, 0), len(ids) - 1)] for n in places]))
    if short := settings["short_context"]:
        first = windows[0]
        windows.append(Window(len(windows), first.ids[:LONG_ROPE_TOKENS], short, first.kinds[:LONG_ROPE_TOKENS]))
    return windows


def sample_windows(windows: list[Window], *, is_family: bool) -> list[Window]:
    """Returns the texts on which a runtime's graph is checked: the first, and any for long rope's second list.

    A family needs only the first one's start, since each of its settings that shows further on is compared by itself.
    """
    first = replace(windows[0], ids=windows[0].ids[:NEAR_TOKENS]) if is_family else windows[0]
    samples = []
    for number, window in enumerate([first, *(each for each in windows if each.start)]):
        rows = [row for row in range(len(window.ids)) if row < ALL_KEPT or (row + 1) % FAR_STRIDE == 0]
        samples.append(Window(number, window.ids, window.start, rows=rows))
    return samples

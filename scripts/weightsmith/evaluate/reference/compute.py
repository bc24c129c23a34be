"""The step that computes what every artifact of a model is compared with."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import transformers

from weightsmith.errors import UserError
from weightsmith.evaluate.reference import chat
from weightsmith.evaluate.reference.answers import Question
from weightsmith.evaluate.reference.expected import Expected, Window
from weightsmith.evaluate.reference.probes import CHATS, probe_strings
from weightsmith.evaluate.reference.spelling import opening_ids
from weightsmith.evaluate.reference.streamed import StreamedModel, load_checkpoint
from weightsmith.evaluate.reference.text import DEFAULT_TEXT, OPTION
from weightsmith.evaluate.reference.whole import WholeModel, has_reference
from weightsmith.jsonfiles import Json, read_json
from weightsmith.model.checkpoint import GENERATION_CONFIG, has_family, read_vision
from weightsmith.model.config import CONFIG
from weightsmith.model.foreign import read_foreign
from weightsmith.model.notes import Notes
from weightsmith.rows import documents
from weightsmith.step import Job, Progress

WINDOW_TOKENS = 1024
FEWEST_TOKENS = 32
LONG_ROPE_TOKENS = 256
# No real text averages more, so the rest of a long one need not be tokenised.
CHARACTERS_A_TOKEN = 32
QUESTION, OPENING = "Why is the sky blue?", "A good cup of tea begins with"
ANSWER_TOKENS = 24


def run(job: Job) -> None:
    folder = job.inputs / "checkpoint"
    if vision := read_vision(folder):
        # Imported here because the tower's code takes a second to load.
        from weightsmith.evaluate.reference.vision import expected_vision

        expected_vision(folder, vision.spec).save(job.output)
    model, settings = _load(folder)
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    templates = transformers.PreTrainedTokenizerFast.from_pretrained(folder)

    render = partial(chat.render, templates, open_turn=False)
    text = next(Path(job.inputs / "text").glob("*"), DEFAULT_TEXT)
    windows = _windows(tokenizer, documents(text, OPTION, render), job.params["tokens"], settings)
    strings = [*probe_strings(tokenizer), *documents(DEFAULT_TEXT, OPTION, render)]
    token_ids = {string: tokenizer.encode(string).ids for string in strings}
    chats = [messages for messages in CHATS if chat.render(templates, messages) is not None]
    if model is None:
        Expected(windows, token_ids, chats, settings, 0.0, [], has_reference=False).save(job.output)
        return
    _save_logits(model, windows, job.output)
    stated = read_json(folder / GENERATION_CONFIG).get("eos_token_id", [])
    questions = _questions(tokenizer, templates, stated if isinstance(stated, list) else [stated], model.is_small)
    # In a window's length, no runtime meets the end of its context or of its sliding window.
    questions = [each for each in questions if len(each.ids) + each.most_tokens <= len(windows[0].ids)]
    answered = [replace(q, source_answer=a) for q, a in zip(questions, model.answers(questions), strict=True)]
    has_gelu = isinstance(model, WholeModel) and model.has_gelu
    Expected(windows, token_ids, chats, settings, model.peak_activation, answered, has_gelu=has_gelu).save(job.output)


def _load(folder: Path) -> tuple[StreamedModel | WholeModel | None, Json]:
    """Also returns its settings. Of a foreign decoder's only the context is known."""
    if has_family(folder):
        model = load_checkpoint(folder)
        return model, model.settings()
    spec = read_foreign(read_json(folder / CONFIG), Notes())
    settings = {"context": spec.context, "sliding_window": None, "short_context": None}
    return WholeModel(folder, spec.model_type) if has_reference(spec.model_type) else None, settings


def _save_logits(model: StreamedModel | WholeModel, windows: list[Window], folder: Path) -> None:
    progress = Progress("computing the reference", len(windows))
    for window in windows:
        logits = model.logits(window)
        if not np.isfinite(logits).all():
            raise UserError("The source itself gives non-finite logits in float32. Use another checkpoint.")
        np.save(window.logits_file(folder), logits)
        progress.advance()


def _questions(tokenizer: tokenizers.Tokenizer, templates: Any, stop_ids: list[int], is_small: bool) -> list[Question]:
    prompts = {OPENING: tokenizer.encode(OPENING).ids}
    if rendered := chat.render(templates, [{"role": "user", "content": QUESTION}]):
        prompts = {QUESTION: tokenizer.encode(rendered, add_special_tokens=False).ids, **prompts}
    chosen = list(prompts.items())[: None if is_small else 1]
    return [Question(text, ids, ANSWER_TOKENS // (1 if is_small else 2), stop_ids, []) for text, ids in chosen]


def _windows(tokenizer: tokenizers.Tokenizer, texts: Iterable[str], most: int, settings: Json) -> list[Window]:
    stream: list[int] = []
    for text in texts:
        stream += tokenizer.encode(text[: most * CHARACTERS_A_TOKEN] + "\n\n", add_special_tokens=False).ids
        if len(stream) >= most:
            break
    if len(stream) < FEWEST_TOKENS:
        raise UserError(f"{OPTION} has {len(stream)} tokens. Give a text of at least {FEWEST_TOKENS}.")
    opening = opening_ids(tokenizer)
    limits = (WINDOW_TOKENS, settings["context"], settings["sliding_window"], settings["short_context"])
    length = max(min(filter(None, limits)), len(opening) + 2)
    step = length - len(opening)
    pieces = [opening + stream[:most][start : start + step] for start in range(0, min(len(stream), most), step)]
    kept = [ids for ids in pieces if len(ids) >= min(FEWEST_TOKENS, length)]
    windows = [Window(number, ids) for number, ids in enumerate(kept)]
    if settings["short_context"]:
        windows.append(Window(len(windows), kept[0][:LONG_ROPE_TOKENS], start=settings["short_context"]))
    return windows

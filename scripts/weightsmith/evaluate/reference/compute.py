"""The step that computes what every artifact of a model is compared with."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import transformers

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.base.rows import documents
from weightsmith.base.step import Job, Progress
from weightsmith.evaluate.options import EvalOptions
from weightsmith.evaluate.reference import chat
from weightsmith.evaluate.reference.answers import Question
from weightsmith.evaluate.reference.expected import TRUNCATED_YARN, Expected, Window
from weightsmith.evaluate.reference.mapped import MappedModel, model_class
from weightsmith.evaluate.reference.probes import probe_strings
from weightsmith.evaluate.reference.spelling import stop_ids_of
from weightsmith.evaluate.reference.streamed import StreamedModel, load_checkpoint
from weightsmith.evaluate.reference.text import DEFAULT_TEXT, OPTION
from weightsmith.evaluate.reference.windows import cut_into_windows, labelled_tokens
from weightsmith.model.checkpoint import AnyModel, read_any_checkpoint, read_vision
from weightsmith.model.foreign import has_projector
from weightsmith.model.native import has_family
from weightsmith.records.notes import leave_notes
from weightsmith.records.options import read_options
from weightsmith.running.device import choose_device

QUESTION, OPENING = "Why is the sky blue?", "A good cup of tea begins with"
ANSWER_TOKENS = 24


def run(job: Job) -> None:
    folder = job.inputs / "checkpoint"
    if vision := read_vision(folder):
        # Imported here because the tower's code takes a second to load.
        from weightsmith.evaluate.reference.vision import expected_vision

        expected_vision(folder, vision.spec).save(job.output)
    foreign = None if has_family(folder) else read_any_checkpoint(folder)
    model, settings = _load(folder, foreign)
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    templates = transformers.PreTrainedTokenizerFast.from_pretrained(folder)

    render = partial(chat.render, templates, open_turn=False)
    text = next(Path(job.inputs / "text").glob("*"), DEFAULT_TEXT)
    options = read_options(EvalOptions, job.params)
    render_text = render if text == DEFAULT_TEXT else partial(chat.render_users_chat, templates, open_turn=False)
    answers_only = options.chat_turns == "assistant"
    labelled = labelled_tokens(text, tokenizer, render_text, options.tokens, answers_only=answers_only)
    windows = cut_into_windows(*labelled, tokenizer, settings)
    strings = [*probe_strings(tokenizer), *documents(DEFAULT_TEXT, OPTION, render)]
    token_ids = {string: tokenizer.encode(string).ids for string in strings}
    chats = chat.probe_prompts(templates)
    if model is None:
        Expected(windows, token_ids, chats, settings, 0.0, [], has_reference=False).save(job.output)
        return
    _save_logits(model, windows, job.output)
    peak, matmul_input = model.peaks.activation, model.peaks.matmul_input
    questions = _questions(tokenizer, templates, stop_ids_of(folder), model.is_small)
    # In a window's length, no runtime meets the end of its context or of its sliding window.
    questions = [each for each in questions if len(each.ids) + each.most_tokens <= len(windows[0].ids)]
    answered = [replace(q, source_answer=a) for q, a in zip(questions, model.answers(questions), strict=True)]
    expected = Expected(windows, token_ids, chats, settings, peak, answered, peak_matmul_input=matmul_input)
    expected = replace(expected, float32_activations=options.activations == "float32")
    if foreign and isinstance(model, MappedModel):
        expected = _with_foreign_facts(expected, model, foreign, job)
    expected.save(job.output)


def _with_foreign_facts(expected: Expected, model: MappedModel, foreign: AnyModel, job: Job) -> Expected:
    if has_projector(foreign):
        # Imported here because few models take images.
        from weightsmith.evaluate.reference.pictures import expected_pictures

        expected_pictures(model.module, job.inputs / "checkpoint").save(job.output)
    unused = model.unused(foreign.tensors)
    expected = replace(expected, has_gelu=model.has_gelu, rotations=model.rotations(), unused=unused)
    expected = replace(expected, has_experts=any("experts" in name for name in foreign.tensors))
    if model.truncate_yarn():
        (folder := job.output / TRUNCATED_YARN).mkdir()
        _save_logits(model, expected.windows[:1], folder)
        replace(expected, token_ids={}, rotations=model.rotations()).save(folder)
    return expected


def _load(folder: Path, foreign: AnyModel | None) -> tuple[StreamedModel | MappedModel | None, Json]:
    """Also returns its settings. Of a foreign decoder's only the context is known."""
    if foreign is None:
        device, notes = choose_device("The reference")
        leave_notes(notes)
        model = load_checkpoint(folder, device)
        return model, model.settings()
    settings = {"context": foreign.spec.context, "sliding_window": None, "short_context": None}
    kind = model_class(foreign)
    return kind and MappedModel(kind, folder), settings


def _save_logits(model: StreamedModel | MappedModel, windows: list[Window], folder: Path) -> None:
    progress = Progress("computing the reference", len(windows))
    for window, logits in zip(windows, model.all_logits(windows), strict=True):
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

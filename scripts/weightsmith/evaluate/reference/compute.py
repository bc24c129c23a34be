"""The step that computes what every artifact of a model is compared with."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import transformers

from weightsmith.base.errors import UserError
from weightsmith.base.evaluation_text import DEFAULT_TEXT, OPTION
from weightsmith.base.rows import documents
from weightsmith.base.step import Job, Progress
from weightsmith.evaluate.options import EvalOptions
from weightsmith.evaluate.reference import chat
from weightsmith.evaluate.reference.answers import Question
from weightsmith.evaluate.reference.expected import TRUNCATED_YARN, Expected, Window
from weightsmith.evaluate.reference.peaks import watching_peaks
from weightsmith.evaluate.reference.probes import probe_strings
from weightsmith.evaluate.reference.settings import family_settings, rotations, truncate_yarn
from weightsmith.evaluate.reference.windows import cut_into_windows, labelled_tokens
from weightsmith.model.checkpoint import AnyModel, read_any_checkpoint, read_vision
from weightsmith.model.foreign import has_projector
from weightsmith.model.framing import stop_ids_of
from weightsmith.model.native import has_family
from weightsmith.records.notes import leave_notes
from weightsmith.records.options import read_options
from weightsmith.running.device import choose_device
from weightsmith.running.loading import model_class, read_config
from weightsmith.running.runner import Runner, load_runner

QUESTION, OPENING = "Why is the sky blue?", "A good cup of tea begins with"
ANSWER_TOKENS = 24


def run(job: Job) -> None:
    """Writes the source's logits on the evaluation text, its answers, its token ids and its settings."""
    folder = job.inputs / "checkpoint"
    if vision := read_vision(folder):
        # Imported here because the tower's code takes a second to load.
        from weightsmith.evaluate.reference.vision import expected_vision

        expected_vision(folder, vision.spec).save(job.output)
    model = read_any_checkpoint(folder)
    runner = _load(model, folder)
    # Of other architectures only the context is compared.
    settings = {"context": model.spec.context, "sliding_window": None, "short_context": None}
    if has_family(folder):
        settings = family_settings(read_config(folder))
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
    if runner is None:
        Expected(windows, token_ids, chats, settings, 0.0, [], has_reference=False).save(job.output)
        return
    with watching_peaks(runner.module) as peaks:
        _save_logits(runner, windows, job.output)
    questions = _questions(tokenizer, templates, stop_ids_of(folder), runner.is_small)
    # In a window's length, no runtime meets the end of its context or of its sliding window.
    questions = [each for each in questions if len(each.ids) + each.most_tokens <= len(windows[0].ids)]
    answered = [replace(q, source_answer=a) for q, a in zip(questions, runner.answers(questions), strict=True)]
    expected = Expected(
        windows,
        token_ids,
        chats,
        settings,
        peaks.activation,
        answered,
        peak_matmul_input=peaks.matmul_input,
        has_gelu=any("gelu" in type(each).__name__.lower() for each in runner.module.get_decoder().modules()),
        has_experts=any("experts" in name for name in model.tensors),
        rotations=rotations(runner),
        unused=runner.unused(),
        float32_activations=options.activations == "float32",
    )
    expected.save(job.output)
    if has_projector(model) and not vision:
        # Imported here because few models take images.
        from weightsmith.evaluate.reference.pictures import expected_pictures

        expected_pictures(runner, folder).save(job.output)
    if truncate_yarn(runner):
        (truncated := job.output / TRUNCATED_YARN).mkdir()
        _save_logits(runner, windows[:1], truncated)
        replace(expected, token_ids={}, rotations=rotations(runner)).save(truncated)


def _load(model: AnyModel, folder: Path) -> Runner | None:
    if (kind := model_class(model.spec.model_type, sees=has_projector(model))) is None:
        return None
    device, notes = choose_device("The reference")
    leave_notes(notes)
    return load_runner(folder, device, kind)


def _save_logits(runner: Runner, windows: list[Window], folder: Path) -> None:
    progress = Progress("computing the reference", len(windows))
    for window, logits in zip(windows, runner.all_logits(windows), strict=True):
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

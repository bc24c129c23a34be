"""The step that computes what every artifact of a model is compared with."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import tokenizers
import transformers

from weightsmith.base.errors import UserError
from weightsmith.base.evaluation_text import DEFAULT_TEXT, OPTION
from weightsmith.base.outputs import HashedFile
from weightsmith.base.rows import documents
from weightsmith.base.step import Job, Progress
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.options import EvalOptions
from weightsmith.evaluate.reference import chat
from weightsmith.evaluate.reference.expected import FLOAT16_MAX, SHORT, TRUNCATED_YARN, Expected, Window
from weightsmith.evaluate.reference.greedy import greedy_questions, samples_among
from weightsmith.evaluate.reference.peaks import watching_peaks
from weightsmith.evaluate.reference.probes import probe_strings
from weightsmith.evaluate.reference.settings import family_settings, rotations, truncate_yarn
from weightsmith.evaluate.reference.spans import stated_spans
from weightsmith.evaluate.reference.windows import WINDOW_TOKENS, cut_into_windows, labelled_tokens, sample_windows
from weightsmith.model.checkpoint import AnyModel, read_any_checkpoint, read_vision
from weightsmith.model.foreign import has_projector
from weightsmith.model.framing import stop_ids_of
from weightsmith.model.native import has_family
from weightsmith.model.tensors import all_finite, raw
from weightsmith.records.notes import leave_notes
from weightsmith.records.options import read_options
from weightsmith.running.device import choose_device
from weightsmith.running.loading import model_class, read_config
from weightsmith.running.runner import Runner, load_runner


def run(job: Job) -> None:
    """Writes the source's logits on the evaluation text, and beside them the short reference.

    That has its token ids, prompts, settings, answers and pictures, and its logits on a sample of the built-in text.
    """
    folder, short = job.inputs / "checkpoint", job.output / SHORT
    short.mkdir()
    if vision := read_vision(folder):
        # Imported here because the tower's code takes a second to load.
        from weightsmith.evaluate.reference.vision import expected_vision

        expected_vision(folder, vision.spec).save(short)
    model, options = read_any_checkpoint(folder), read_options(EvalOptions, job.params)
    runner, is_family = _load(model, folder), has_family(folder)
    # Of other architectures only the context is compared.
    settings = {"context": model.spec.context, "sliding_window": None, "short_context": None}
    if is_family:
        settings = family_settings(read_config(folder))
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    templates = transformers.PreTrainedTokenizerFast.from_pretrained(folder)

    def windows_of(text: Path, most: int) -> list[Window]:
        render = partial(chat.render if text == DEFAULT_TEXT else chat.render_users_chat, templates, open_turn=False)
        labelled = labelled_tokens(text, tokenizer, render, most, answers_only=options.chat_turns == "assistant")
        return cut_into_windows(*labelled, tokenizer, settings)

    windows = windows_of(next(Path(job.inputs / "text").glob("*"), DEFAULT_TEXT), options.tokens)
    builtin = windows_of(DEFAULT_TEXT, min(options.tokens, WINDOW_TOKENS))
    samples = sample_windows(builtin, is_family=is_family)
    builtin_texts = documents(DEFAULT_TEXT, OPTION, partial(chat.render, templates, open_turn=False))
    token_ids = {string: tokenizer.encode(string).ids for string in (*probe_strings(tokenizer), *builtin_texts)}
    expected = Expected(samples, token_ids, chat.probe_prompts(templates), settings, 0.0, [], has_reference=False)
    if runner is None:
        expected.save(short)
        replace(expected, windows=windows).save(job.output)
        return
    with watching_peaks(runner.module) as peaks:
        _save_logits(runner, {job.output: windows, short: samples})
    questions = greedy_questions(tokenizer, templates, stop_ids_of(folder))
    # In a window's length, no runtime meets the end of its context or of its sliding window.
    questions = [each for each in questions if len(each.ids) + each.most_tokens <= len(builtin[0].ids)]
    answers = zip(questions, runner.answers(questions), strict=True)
    answered = [replace(each, source_answer=answer) for each, answer in answers]
    expected = replace(
        expected,
        has_reference=True,
        questions=samples_among(answered, has_template=bool(expected.chats)),
        greedy_questions=answered,
        peak_activation=_if_overflowing(peaks.activation),
        peak_matmul_input=_if_overflowing(peaks.matmul_input),
        has_gelu=any("gelu" in type(each).__name__.lower() for each in runner.module.get_decoder().modules()),
        has_experts=any("experts" in name for name in model.tensors),
        rotations=rotations(runner),
        unused=runner.unused(),
        spans=[] if is_family else sorted({*stated_spans(runner.module.config.get_text_config().to_dict())}),
    )
    expected.save(short)
    replace(
        expected,
        windows=windows,
        peak_activation=peaks.activation,
        peak_matmul_input=peaks.matmul_input,
        float32_activations=options.activations == "float32",
    ).save(job.output)
    if has_projector(model) and not vision:
        # Imported here because few models take images.
        from weightsmith.evaluate.reference.pictures import expected_pictures

        expected_pictures(runner, folder).save(short)
    if truncate_yarn(runner):
        (truncated := short / TRUNCATED_YARN).mkdir()
        _save_logits(runner, {truncated: samples[:1]})
        replace(expected, token_ids={}, rotations=rotations(runner)).save(truncated)


def _if_overflowing(peak: float) -> float:
    return peak if peak > FLOAT16_MAX else 0.0


def _load(model: AnyModel, folder: Path) -> Runner | None:
    if (kind := model_class(model.spec.model_type, sees=has_projector(model))) is None:
        return None
    device, notes = choose_device("The reference")
    leave_notes(notes)
    return load_runner(folder, device, kind)


def _save_logits(runner: Runner, by_folder: dict[Path, list[Window]]) -> None:
    """A text that is among the windows of two folders runs once."""
    places: dict[tuple[int, ...], list[tuple[Window, Path]]] = {}
    for folder, windows in by_folder.items():
        for window in windows:
            places.setdefault((window.start, *window.ids), []).append((window, folder))
    progress, texts = Progress("computing the reference", len(places)), [own[0][0] for own in places.values()]
    for own, logits in zip(places.values(), runner.all_logits(texts), strict=True):
        if not all_finite(logits):
            raise UserError("The source itself gives non-finite logits in float32. Use another checkpoint.")
        for window, folder in own:
            _save_hashed(window.logits_file(folder), logits[window.rows] if window.rows else logits)
        progress.advance()


def _save_hashed(path: Path, logits: Logits) -> None:
    """Writes what `np.save` does, while another core hashes it."""
    logits = np.ascontiguousarray(logits)
    with HashedFile(path, cached=True) as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(logits))
        file.write(raw(logits).data)

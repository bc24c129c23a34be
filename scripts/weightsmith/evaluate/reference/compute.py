"""The step that computes what every artifact of a model is compared with."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from weightsmith.base.evaluation_text import DEFAULT_TEXT
from weightsmith.base.outputs import HashedFile
from weightsmith.base.step import Job, Progress
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.options import EvalOptions
from weightsmith.evaluate.reference.expected import FLOAT16_MAX, SHORT, TRUNCATED_YARN, Window
from weightsmith.evaluate.reference.greedy import greedy_questions, samples_among
from weightsmith.evaluate.reference.peaks import watching_peaks
from weightsmith.evaluate.reference.settings import rotations, truncate_yarn
from weightsmith.evaluate.reference.spans import stated_spans
from weightsmith.evaluate.reference.texts import Texts
from weightsmith.evaluate.reference.windows import WINDOW_TOKENS
from weightsmith.model.checkpoint import read_any_checkpoint, read_vision
from weightsmith.model.foreign import has_projector
from weightsmith.model.framing import stop_ids_of
from weightsmith.model.tensors import raw
from weightsmith.records.notes import leave_notes
from weightsmith.records.options import read_options
from weightsmith.running.device import choose_device
from weightsmith.running.runner import Runner, load_runner, refuse_non_finite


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
    texts = Texts(folder, model)
    text = next(Path(job.inputs / "text").glob("*"), DEFAULT_TEXT)
    windows = texts.windows(text, options.tokens, answers_only=options.chat_turns == "assistant")
    builtin = texts.windows(DEFAULT_TEXT, min(options.tokens, WINDOW_TOKENS))
    expected = texts.expected(builtin)
    if not expected.has_reference:
        expected.save(short)
        replace(expected, windows=windows).save(job.output)
        return
    device, notes = choose_device("The reference")
    leave_notes(notes)
    runner = load_runner(folder, device, texts.kind)
    with watching_peaks(runner.module) as peaks:
        _save_logits(runner, {job.output: windows, short: expected.windows})
    questions = greedy_questions(texts.tokenizer, texts.templates, stop_ids_of(folder))
    # In a window's length, no runtime meets the end of its context or of its sliding window.
    questions = [each for each in questions if len(each.ids) + each.most_tokens <= len(builtin[0].ids)]
    answers = zip(questions, runner.answers(questions), strict=True)
    answered = [replace(each, source_answer=answer) for each, answer in answers]
    expected = replace(
        expected,
        questions=samples_among(answered, has_template=bool(expected.chats)),
        greedy_questions=answered,
        peak_activation=_if_overflowing(peaks.activation),
        peak_matmul_input=_if_overflowing(peaks.matmul_input),
        has_gelu=any("gelu" in type(each).__name__.lower() for each in runner.module.get_decoder().modules()),
        has_experts=any("experts" in name for name in model.tensors),
        rotations=rotations(runner),
        unused=runner.unused(),
        spans=[] if texts.is_family else sorted({*stated_spans(runner.module.config.get_text_config().to_dict())}),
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
        _save_logits(runner, {truncated: expected.windows[:1]})
        replace(expected, token_ids={}, rotations=rotations(runner)).save(truncated)


def _if_overflowing(peak: float) -> float:
    return peak if peak > FLOAT16_MAX else 0.0


def _save_logits(runner: Runner, by_folder: dict[Path, list[Window]]) -> None:
    """A text that is among the windows of two folders runs once."""
    places: dict[tuple[int, ...], list[tuple[Window, Path]]] = {}
    for folder, windows in by_folder.items():
        for window in windows:
            places.setdefault((window.start, *window.ids), []).append((window, folder))
    progress, texts = Progress("computing the reference", len(places)), [own[0][0] for own in places.values()]
    destinations = iter(places.values())
    for logits in runner.all_logits(texts):
        refuse_non_finite(logits)
        for window, folder in next(destinations):
            _save_hashed(window.logits_file(folder), logits[window.rows] if window.rows else logits)
        # Before the next text's are computed. `zip` would keep them too.
        del logits
        progress.advance()


def _save_hashed(path: Path, logits: Logits) -> None:
    """Writes what `np.save` does, while another core hashes it."""
    logits = np.ascontiguousarray(logits)
    with HashedFile(path, cached=True) as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(logits))
        file.write(raw(logits).data)

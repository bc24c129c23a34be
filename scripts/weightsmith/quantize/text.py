"""The step that makes the calibration text: from the user's file, or by having the model write it."""

import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import tokenizers

from weightsmith.base.errors import UserError
from weightsmith.base.evaluation_text import DEFAULT_TEXT, OPTION
from weightsmith.base.jsonfiles import Json
from weightsmith.base.rows import documents
from weightsmith.base.step import Job
from weightsmith.model.chat import render_chat
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.model.names import TOKENIZER
from weightsmith.quantize.openings import openings
from weightsmith.quantize.options import FEWEST_TOKENS, TEXT_OPTION, TEXT_ROLE
from weightsmith.quantize.users_text import Rendering, refuse_repetition
from weightsmith.records.notes import StepNotes, leave_notes

TEXT_FILE = "text.txt"
SEPARATOR = "\n\n"
# No real text averages more, so the rest of a long one need not be tokenised.
CHARACTERS_A_TOKEN = 32
# Two texts don't share a stretch this long by chance.
PASSAGE_CHARACTERS = 80
# Far more than the gate reads of a text.
SEARCHED_CHARACTERS = 1 << 20


def run(job: Job) -> None:
    """Writes text.txt, with a note of its length and origin."""
    tokenizer = tokenizers.Tokenizer.from_file(str(job.inputs / "checkpoint" / TOKENIZER))
    given = next((job.inputs / TEXT_ROLE).glob("*"), None)
    text, warnings = _users_text(job, given, tokenizer) if given else _own_text(job, tokenizer)
    (job.output / TEXT_FILE).write_text(text, encoding="utf-8")
    origin = "a text that was chosen for it" if given else "text that the model wrote itself"
    note = f"Calibrated on {len(tokenizer.encode(text, add_special_tokens=False)):,} tokens of {origin}."
    leave_notes(StepNotes(artifact=[note], warnings=warnings))


def _own_text(job: Job, tokenizer: tokenizers.Tokenizer) -> tuple[str, list[str]]:
    """Also returns its warnings."""
    # Imported here because a user's text needs no PyTorch.
    from weightsmith.quantize.sampling import write_texts
    from weightsmith.running.device import choose_device
    from weightsmith.running.runner import load_rough_runner
    from weightsmith.running.workers import Workers

    checkpoint, (device, notes) = job.inputs / "checkpoint", choose_device("Writing the calibration text")
    model = read_any_checkpoint(checkpoint)
    starts = openings(partial(render_chat, model.tokenizer))
    ids = (tokenizer.encode(text, add_special_tokens=not is_chat).ids for text, is_chat in starts)
    with Workers(job.threads) as pool:
        texts = write_texts(load_rough_runner(checkpoint, device), ids, job.params["tokens"], model.stop_ids, pool)
    text = SEPARATOR.join(tokenizer.decode_batch(texts, skip_special_tokens=False))
    # The separators count too.
    spans = tokenizer.encode(text, add_special_tokens=False).offsets[: job.params["tokens"]]
    return text[: spans[-1][1]] if spans else text, notes.warnings


def _users_text(job: Job, path: Path, tokenizer: tokenizers.Tokenizer) -> tuple[str, list[str]]:
    """Also returns its warnings."""
    rendering = Rendering(read_any_checkpoint(job.inputs / "checkpoint").tokenizer)
    most, pieces, count = job.params["tokens"], [], 0
    for document in rendering.documents(path, TEXT_OPTION):
        spans = tokenizer.encode(document[: most * CHARACTERS_A_TOKEN], add_special_tokens=False).offsets
        if spans := spans[: most - count]:
            pieces.append(document[: spans[-1][1]])
        if (count := count + len(spans)) == most:
            break
    if count < FEWEST_TOKENS:
        raise UserError(
            f"{TEXT_OPTION} has {count} tokens. Give a text of at least {FEWEST_TOKENS}, or none, and the model will "
            "write its own."
        )
    text = SEPARATOR.join(pieces)
    refuse_repetition(text, TEXT_OPTION)
    return text, rendering.warnings + _overlap(text, job.inputs)


def _overlap(text: str, inputs: Path) -> list[str]:
    # Without the template, whose system prompt every chat would share.
    evaluated = documents(next((inputs / "text").glob("*"), DEFAULT_TEXT), OPTION, _turns_alone)
    if shares_a_passage(text, evaluated):
        return [
            f"The calibration text overlaps the evaluation text, so the gate's figures look better "
            f"than the model is. Give {OPTION} or {TEXT_OPTION} another text."
        ]
    return []


def _turns_alone(messages: list[Json], tools: list[Json] | None = None) -> str:
    return SEPARATOR.join(turn["content"] for turn in messages if turn["role"] != "system")


def shares_a_passage(text: str, others: Iterable[str]) -> bool:
    """Returns whether the start of the others has a passage of the text, however its lines are wrapped."""
    text = re.sub(r"\s+", " ", text)
    passages = {text[start : start + PASSAGE_CHARACTERS] for start in range(0, len(text), PASSAGE_CHARACTERS // 4)}
    most_characters = SEARCHED_CHARACTERS
    for other in others:
        other = re.sub(r"\s+", " ", other[:most_characters])
        if any(other[n : n + PASSAGE_CHARACTERS] in passages for n in range(len(other) - PASSAGE_CHARACTERS + 1)):
            return True
        if (most_characters := most_characters - len(other)) <= 0:
            break
    return False

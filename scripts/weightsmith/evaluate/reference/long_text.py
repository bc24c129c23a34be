"""The step that runs the source on one long text, for the KL divergence by position."""

import pydoc_data.topics
from collections.abc import Iterable
from functools import partial
from itertools import pairwise

import numpy as np
import tokenizers
import transformers

from weightsmith.base.errors import UserError
from weightsmith.base.evaluation_text import OPTION
from weightsmith.base.rows import documents
from weightsmith.base.step import Job
from weightsmith.evaluate.reference import chat
from weightsmith.evaluate.reference.expected import Expected, Window, position_ranges
from weightsmith.evaluate.reference.windows import CHARACTERS_A_TOKEN
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.model.foreign import has_projector
from weightsmith.model.framing import opening_ids
from weightsmith.model.names import TOKENIZER
from weightsmith.records.notes import leave_notes
from weightsmith.running.device import choose_device
from weightsmith.running.loading import model_class
from weightsmith.running.runner import load_runner

LENGTH_OPTION = "options.eval.long_context"
# The logits of all positions would take gigabytes.
ROWS_A_RANGE = 128


def run(job: Job) -> None:
    """Writes a reference of one window, with the logits of some positions in each range."""
    folder, length = job.inputs / "checkpoint", job.params["long_context"]
    model, tokenizer = read_any_checkpoint(folder), tokenizers.Tokenizer.from_file(str(folder / TOKENIZER))
    if model.spec.context and length > model.spec.context:
        raise UserError(f"{LENGTH_OPTION} is {length:,}, past the model's context of {model.spec.context:,}. Lower it.")
    if (kind := model_class(model.spec.model_type, sees=has_projector(model))) is None:
        raise UserError(f"transformers can't run this model, so there is no reference. Remove {LENGTH_OPTION}.")
    ids = _first_ids(_texts(job), tokenizer, length)
    if len(ids) < length:
        raise UserError(
            f"{LENGTH_OPTION} is {length:,}, and the text has {len(ids):,} tokens. Lower it, or give {OPTION} a longer "
            "text."
        )
    spread = (np.linspace(start, end - 1, ROWS_A_RANGE) for start, end in pairwise(position_ranges(length)))
    window = Window(0, ids, rows=sorted({int(row) for rows in spread for row in rows}))
    device, notes = choose_device("The reference")
    np.save(window.logits_file(job.output), load_runner(folder, device, kind).logits(window, window.rows))
    last_id = max(model.tokenizer.tokens())
    Expected([window], {"": [last_id]}, [], {}, 0.0, []).save(job.output)
    leave_notes(notes)


def _texts(job: Job) -> Iterable[str]:
    """Returns the user's texts. The built-in one is too short, so Python's language reference stands in for it."""
    if given := next((job.inputs / "text").glob("*"), None):
        templates = transformers.PreTrainedTokenizerFast.from_pretrained(job.inputs / "checkpoint")
        return documents(given, OPTION, partial(chat.render_users_chat, templates, open_turn=False))
    # Its topics quote each other, and a model copies a repeated paragraph with no error at all.
    paragraphs = (each for topic in pydoc_data.topics.topics.values() for each in topic.split("\n\n"))
    return dict.fromkeys(paragraphs)


def _first_ids(texts: Iterable[str], tokenizer: tokenizers.Tokenizer, length: int) -> list[int]:
    ids = opening_ids(tokenizer)
    for text in texts:
        ids += tokenizer.encode(text[: length * CHARACTERS_A_TOKEN] + "\n\n", add_special_tokens=False).ids
        if len(ids) >= length:
            break
    return ids[:length]

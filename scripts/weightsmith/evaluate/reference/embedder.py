"""The step that computes what an embedding model's artifacts are compared with: a vector for each of many passages."""

from collections.abc import Iterable, Iterator
from itertools import cycle

import numpy as np
import tokenizers

from weightsmith.base.errors import UserError
from weightsmith.base.evaluation_text import DEFAULT_TEXT, OPTION
from weightsmith.base.jsonfiles import Json
from weightsmith.base.rows import documents
from weightsmith.base.step import Job, Progress
from weightsmith.evaluate.metrics.vectors import pooled_vector
from weightsmith.evaluate.reference.expected import VECTORS, Expected, Window
from weightsmith.evaluate.reference.probes import probe_strings
from weightsmith.evaluate.reference.reranker import save_scores
from weightsmith.model.checkpoint import AnyModel, read_any_checkpoint
from weightsmith.model.companions import LENGTH_FILE
from weightsmith.model.names import TOKENIZER
from weightsmith.records.notes import leave_notes
from weightsmith.running.device import choose_device
from weightsmith.running.loading import model_class
from weightsmith.running.runner import load_runner

# In turn, from a query to a paragraph.
PASSAGE_TOKENS = (48, 8, 120, 20, 500)
# RoBERTa's positions start at 2.
SPARE_POSITIONS = 2
CHARACTERS_A_TOKEN = 32


def run(job: Job) -> None:
    """Writes the passages with their vectors, or for a reranker the pairs with their scores."""
    folder = job.inputs / "checkpoint"
    model, tokenizer = read_any_checkpoint(folder), tokenizers.Tokenizer.from_file(str(folder / TOKENIZER))
    text = next((job.inputs / "text").glob("*"), DEFAULT_TEXT)
    passages = _passages(model, documents(text, OPTION, _turns), tokenizer, job.params["tokens"])
    if not (windows := [Window(number, ids) for number, ids in enumerate(passages)]):
        raise UserError(f"{OPTION} has no tokens. Give another text.")
    strings = [*probe_strings(tokenizer), *documents(DEFAULT_TEXT, OPTION, _turns)]
    token_ids = {string: tokenizer.encode(string).ids for string in strings}
    device, notes = choose_device("The reference")
    leave_notes(notes)
    if model.ranks:
        save_scores(load_runner(folder, device), model, folder, windows, token_ids, job.output)
        return
    if kind := model_class(model.spec.model_type, embeds=True):
        runner, progress = load_runner(folder, device, kind), Progress("computing the reference", len(windows))
        vectors = []
        for window in windows:
            vectors.append(pooled_vector(runner, window.ids, model.pooling))
            progress.advance()
        if not np.isfinite(vectors).all():
            raise UserError("The source itself gives non-finite vectors in float32. Use another checkpoint.")
        np.save(job.output / VECTORS, vectors)
    Expected(windows, token_ids, [], {}, 0.0, [], has_reference=bool(kind)).save(job.output)


def _turns(messages: list[Json], tools: list[Json] | None = None) -> str:
    return "\n".join(str(message["content"]) for message in messages)


def _passages(model: AnyModel, texts: Iterable[str], tokenizer: tokenizers.Tokenizer, most: int) -> Iterator[list[int]]:
    before, after = model.tokenizer.frame()
    limits = (model.companions.get(LENGTH_FILE, {}).get("max_seq_length"), model.spec.context, max(PASSAGE_TOKENS))
    longest = max(min(filter(None, limits)) - len(before) - len(after) - SPARE_POSITIONS, 1)
    lengths = cycle(min(length, longest) for length in PASSAGE_TOKENS)
    for text in texts:
        ids = tokenizer.encode(text[: most * CHARACTERS_A_TOKEN], add_special_tokens=False).ids[:most]
        most -= len(ids)
        while ids:
            length = next(lengths)
            yield [*before, *ids[:length], *after]
            ids = ids[length:]
        if not most:
            return

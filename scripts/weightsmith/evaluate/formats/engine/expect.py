"""The step that computes what an engine must give. It needs no GPU, so a hand-off carries its result."""

from pathlib import Path

import tokenizers

from weightsmith.base.jsonfiles import Json
from weightsmith.base.step import Job
from weightsmith.evaluate.formats.weights import decoded_weights
from weightsmith.evaluate.reference.expected import Window, read_expected
from weightsmith.evaluate.reference.spelling import opening_ids
from weightsmith.evaluate.reference.streamed import on_tensors, read_config
from weightsmith.evaluate.runtimes.engines.records import EXPECTED_TOKENS, Expectation
from weightsmith.model.checkpoint import TOKENIZER
from weightsmith.model.native import read_checkpoint

TOKENS_BETWEEN_PROMPTS = 3


def run(job: Job) -> None:
    checkpoint = job.inputs / "checkpoint"
    model, ids = read_checkpoint(checkpoint), read_expected(job.inputs / "reference").windows[0].ids[:EXPECTED_TOKENS]
    weights = decoded_weights(job.params["format"], job.inputs / "artifact", model)
    logits = on_tensors(read_config(checkpoint), weights).logits(Window(0, ids))
    Expectation(ids, logits, _prompts(checkpoint, ids)).save(job.output)


def _prompts(checkpoint: Path, ids: list[int]) -> list[Json]:
    tokenizer = tokenizers.Tokenizer.from_file(str(checkpoint / TOKENIZER))
    opening = len(opening_ids(tokenizer))
    prompts = []
    for length in range(opening + 1, len(ids) + 1, TOKENS_BETWEEN_PROMPTS):
        bos, text = (tokenizer.decode(part, skip_special_tokens=False) for part in (ids[:opening], ids[opening:length]))
        # Not every opening is a text: it may end inside a character, or be merged otherwise.
        if tokenizer.encode(text, add_special_tokens=False).ids == ids[opening:length]:
            prompts.append({"opening": bos, "text": text, "tokens": length})
    return prompts

"""The step that computes what an engine must give. It needs no GPU, so a hand-off carries its result."""

from collections.abc import Mapping
from pathlib import Path

import tokenizers

from weightsmith.evaluate.formats.edgellm.reader import read_export
from weightsmith.evaluate.formats.mlc.settings import transformers_config
from weightsmith.evaluate.formats.mlc.tensors import read_tensors
from weightsmith.evaluate.formats.onnx.reader import GraphFile
from weightsmith.evaluate.formats.trtllm.reader import as_built, read_trtllm
from weightsmith.evaluate.reference.expected import Window, read_expected
from weightsmith.evaluate.reference.spelling import opening_ids
from weightsmith.evaluate.reference.streamed import on_tensors, read_config
from weightsmith.evaluate.runtimes.engines.records import Expectation
from weightsmith.jsonfiles import Json, read_json
from weightsmith.model.checkpoint import TOKENIZER, Model, read_checkpoint
from weightsmith.model.slices import fused
from weightsmith.model.tensors import Tensor
from weightsmith.step import Job

TOKENS = 128
TOKENS_BETWEEN_PROMPTS = 3


def run(job: Job) -> None:
    checkpoint = job.inputs / "checkpoint"
    model, ids = read_checkpoint(checkpoint), read_expected(job.inputs / "reference").windows[0].ids[:TOKENS]
    weights = _weights(job.params["format"], job.inputs / "artifact", model)
    logits = on_tensors(read_config(checkpoint), weights).logits(Window(0, ids))
    Expectation(ids, logits, _prompts(checkpoint, ids)).save(job.output)


def _weights(format_name: str, folder: Path, model: Model) -> Mapping[str, Tensor]:
    if format_name == "edgellm":
        # Some vectors have no name in the export.
        return {**model.tensors, **{name: stored.tensor for name, stored in read_export(folder, model.spec).items()}}
    if format_name == "trtllm":
        stated = read_json(folder / "config.json")
        weights = as_built(read_trtllm(folder, stated).tensors, stated)
    elif format_name == "mlc":
        config = transformers_config(read_json(folder / "mlc-chat-config.json"), model.spec.context)
        weights = {name: stored.tensor for name, stored in read_tensors(folder, config).items()}
    else:
        entries = GraphFile(folder / "model.onnx").tensors(model.spec.unfused().shapes())
        weights = {name: stored.tensor for name, stored in entries.items()}
    return {**weights, **fused(model.spec, weights)}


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

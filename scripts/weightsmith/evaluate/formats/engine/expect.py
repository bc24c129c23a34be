"""The step that computes what an engine must give. It needs no GPU, so a hand-off carries its result."""

from pathlib import Path

import tokenizers

from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.base.step import Job
from weightsmith.evaluate.formats.onnx.reader import GraphFile
from weightsmith.evaluate.reference.expected import Window, read_expected
from weightsmith.evaluate.runtimes import edgellm
from weightsmith.evaluate.runtimes.engines.records import EXPECTED_TOKENS, Expectation
from weightsmith.evaluate.runtimes.mlc import adapter as mlc
from weightsmith.evaluate.runtimes.transformers import on_decoded
from weightsmith.evaluate.runtimes.trtllm import adapter as trtllm
from weightsmith.evaluate.runtimes.vllm import adapter as vllm
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.model.framing import opening_ids
from weightsmith.model.names import CONFIG, TOKENIZER
from weightsmith.model.native import read_checkpoint
from weightsmith.running.runner import Runner

TOKENS_BETWEEN_PROMPTS = 3


def _portable_graph(inputs: Path) -> Runner:
    model = read_checkpoint(inputs / "checkpoint")
    stored = GraphFile(inputs / "artifact/model.onnx").tensors(model.spec.unfused().shapes())
    weights = {name: each.tensor for name, each in stored.items()}
    return on_decoded(read_json(inputs / "checkpoint" / CONFIG), weights, model)


# By the format that the engine is built from.
IN_TRANSFORMERS = {
    "onnx": _portable_graph,
    "trtllm": trtllm.in_transformers,
    "mlc": mlc.in_transformers,
    "edgellm": edgellm.in_transformers,
    "vllm": vllm.in_transformers,
}


def run(job: Job) -> None:
    """Writes the logits that transformers gives on the artifact's own weights, and prompts that lead to them."""
    ids = read_expected(job.inputs / "reference").windows[0].ids[:EXPECTED_TOKENS]
    logits = IN_TRANSFORMERS[job.params["format"]](job.inputs).logits(Window(0, ids))
    stop_ids = list(read_any_checkpoint(job.inputs / "checkpoint").stop_ids)
    Expectation(ids, logits, _prompts(job.inputs / "checkpoint", ids), stop_ids=stop_ids).save(job.output)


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

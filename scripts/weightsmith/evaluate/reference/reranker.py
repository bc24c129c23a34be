"""What a reranker's artifacts are compared with: transformers' score for each of many pairs of query and document."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.base.step import Progress
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.reference.expected import VECTORS, Expected, Window
from weightsmith.model.chat import in_either_form
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.names import TOKENIZER
from weightsmith.model.reranker import read_reranker
from weightsmith.running.runner import Runner

QUERY_TOKENS = 12
# For the check of the prompt, whose message may quote it. So it is not from the user's text.
PROBE = {"query": "Why is the sky blue?", "document": "Air scatters blue light most.\nRed light passes through."}


def yes_and_no(runner: Runner, model: AnyModel, ids: list[int]) -> Logits:
    """Returns the chances of both answers to a prompt, as llama.cpp gives them."""
    logits, reranker = runner.logits(Window(0, ids), [len(ids) - 1])[0], read_reranker(model.companions)
    both = torch.tensor([logits[reranker.yes], 0 if reranker.no is None else logits[reranker.no]])
    chances: Logits = both.softmax(0).numpy()
    return chances


def save_scores(
    runner: Runner, model: AnyModel, folder: Path, passages: list[Window], token_ids: dict[str, list[int]], output: Path
) -> None:
    """Writes the reference for pairs that are made of the passages."""
    tokenizer, reranker = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER)), read_reranker(model.companions)
    templates = transformers.PreTrainedTokenizerFast.from_pretrained(folder)

    def render(messages: list[Json]) -> str:
        template = templates.get_chat_template(reranker.template if isinstance(templates.chat_template, dict) else None)
        settings = {"chat_template": template, "add_generation_prompt": reranker.open_turn, **reranker.variables}
        return str(templates.apply_chat_template(messages, tokenize=False, **settings))

    def prompt(query: str, document: str) -> str:
        return in_either_form(render, reranker.messages(query, document))

    prompts = (prompt(tokenizer.decode(query), tokenizer.decode(document)) for query, document in _pairs(passages))
    windows = [Window(n, tokenizer.encode(text, add_special_tokens=False).ids) for n, text in enumerate(prompts)]
    progress, chances = Progress("computing the reference", len(windows)), []
    for window in windows:
        chances.append(yes_and_no(runner, model, window.ids))
        progress.advance()
    if not np.isfinite(chances).all():
        raise UserError("The source itself gives non-finite scores in float32. Use another checkpoint.")
    np.save(output / VECTORS, chances)
    probe = prompt(**PROBE)
    token_ids = token_ids | {probe: tokenizer.encode(probe).ids}
    Expected(windows, token_ids, [PROBE | {"prompt": probe}], {}, 0.0, []).save(output)


def _pairs(passages: list[Window]) -> Iterator[tuple[list[int], list[int]]]:
    """Each passage is asked about with its own opening and with a distant one's, so that scores are high and low."""
    for number, passage in enumerate(passages):
        for asking in (passage, passages[number - len(passages) // 2]):
            yield asking.ids[:QUERY_TOKENS], passage.ids

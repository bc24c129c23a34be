"""Gives a reranker the files of a sentence-transformers CrossEncoder, whether it came with them or with a card."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.model.companions import CARD, LENGTH_FILE, MODULES, PROMPTS_FILE, SCORED_TOKENS
from weightsmith.model.notes import Notes
from weightsmith.model.reranker import RERANK_TEMPLATE, read_reranker
from weightsmith.model.tokenizer import DEFAULT_TEMPLATE, Tokenizer
from weightsmith.sources.embedder import module_types
from weightsmith.sources.tokenizer.files import optional_json

MODULE_LIST = [
    {"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.base.modules.transformer.Transformer"},
    {
        "idx": 1,
        "name": "1",
        "path": SCORED_TOKENS.partition("/")[0],
        "type": "sentence_transformers.cross_encoder.modules.logit_score.LogitScore",
    },
]
GIVES_LOGITS = {"method": "forward", "method_output_name": "logits"}
AS_GENERATOR = {
    "transformer_task": "text-generation",
    "modality_config": {"text": GIVES_LOGITS, "message": GIVES_LOGITS | {"format": "flat"}},
    "module_output_name": "causal_logits",
}
# The wording that Qwen3-Reranker was trained with.
QWEN_TEMPLATE = (
    "{% set said = namespace(task='Given a web search query, retrieve relevant passages that answer the query') %}"
    "{% for each in messages %}"
    "{% if each.role == 'system' %}{% set said.task = each.content %}"
    "{% elif each.role == 'query' %}{% set said.query = each.content %}"
    "{% elif each.role == 'document' %}{% set said.document = each.content %}{% endif %}"
    "{% endfor %}"
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
    "<|im_start|>user\n<Instruct>: {{ said.task }}\n<Query>: {{ said.query }}\n<Document>: {{ said.document }}"
    "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>{{ '\\n\\n' }}"
)
# A template for chats may print any role that it is given, but does not name this one.
DOCUMENT_ROLE = re.compile(r"""["']document["']""")


def read_reranker_files(folder: Path, tokenizer: Tokenizer, notes: Notes) -> tuple[dict[str, Any], Tokenizer]:
    """Returns a reranker's files, and the tokenizer, which may have gained the template for the prompt."""
    if (folder / MODULES).exists():
        files = _stated_files(folder)
    else:
        files, tokenizer = _usual_files(tokenizer, notes)
    files |= {MODULES: MODULE_LIST, PROMPTS_FILE: files[PROMPTS_FILE] | {"model_type": "CrossEncoder"}}
    reranker, tokens = read_reranker(files), tokenizer.tokens()
    scored = [id_ for id_ in (reranker.yes, reranker.no) if id_ is not None]
    if unknown := [id_ for id_ in scored if id_ not in tokens]:
        raise UserError(f"{SCORED_TOKENS}: the id {unknown[0]} is not in the tokenizer. Correct it.")
    answers = " against ".join(repr(tokens[id_]) for id_ in scored)
    prompt = reranker.prompt_with_marks(tokenizer)
    notes.inferred(f"This is a reranker. It scores by the logit of {answers}, after the prompt {prompt!r:.600}.")
    return files, tokenizer


def _stated_files(folder: Path) -> dict[str, Any]:
    if (modules := module_types(folder)) != ["Transformer", "LogitScore"]:
        raise UserError(
            f"{MODULES}: this reranker runs {', '.join(modules)}, and llama.cpp only Transformer and LogitScore. "
            "Export it with sentence-transformers instead."
        )
    return {
        SCORED_TOKENS: read_json(folder / SCORED_TOKENS),
        LENGTH_FILE: AS_GENERATOR | optional_json(folder / LENGTH_FILE),
        PROMPTS_FILE: optional_json(folder / PROMPTS_FILE),
    }


def _usual_files(tokenizer: Tokenizer, notes: Notes) -> tuple[dict[str, Any], Tokenizer]:
    ids = {"true_token_id": tokenizer.id_of("yes"), "false_token_id": tokenizer.id_of("no")}
    if None in ids.values():
        raise UserError(
            f"{CARD} calls this model a reranker, but its tokenizer has no `yes` and `no` to score by. Save it as a "
            "sentence-transformers CrossEncoder, whose LogitScore names the tokens."
        )
    files: dict[str, Json] = {SCORED_TOKENS: ids, LENGTH_FILE: AS_GENERATOR, PROMPTS_FILE: {}}
    if DOCUMENT_ROLE.search(tokenizer.chat_templates.get(DEFAULT_TEMPLATE, "")):
        return files, tokenizer
    notes.inferred(
        "No file states this reranker's prompt, so it gets Qwen3-Reranker's. If it was trained with another, put that "
        "in chat_template.jinja, for messages with the roles `query` and `document`."
    )
    files[LENGTH_FILE] = AS_GENERATOR | {"processing_kwargs": {"chat_template": {"chat_template": RERANK_TEMPLATE}}}
    return files, replace(tokenizer, chat_templates={**tokenizer.chat_templates, RERANK_TEMPLATE: QWEN_TEMPLATE})

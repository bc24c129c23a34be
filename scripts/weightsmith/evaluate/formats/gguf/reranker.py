"""The checks that only a reranker's GGUF gets: its prompt and its scores."""

from pathlib import Path

from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.checks.exact import EXACT_OBSERVED
from weightsmith.evaluate.metrics.scores import SAME_MODEL_LOG_ODDS, worst_error
from weightsmith.evaluate.reference.expected import Expected, read_vectors
from weightsmith.model.reranker import DOCUMENT, QUERY, RERANK_TEMPLATE
from weightsmith.records.verdict import CheckFailed, Verdict


def check_reranker(metadata: Json, inputs: Path, expected: Expected, verdict: Verdict) -> None:
    (probe,), template = expected.chats, metadata.get(f"tokenizer.chat_template.{RERANK_TEMPLATE}", "")
    if (prompt := template.replace(QUERY, probe["query"]).replace(DOCUMENT, probe["document"])) != probe["prompt"]:
        raise CheckFailed("rerank prompt", f"llama.cpp would use {prompt!r}, and transformers has {probe['prompt']!r}.")
    verdict.passed("rerank prompt", "The file's prompt for a query and a document is the source's.")
    wanted = read_vectors(inputs / "reference")
    error = worst_error(wanted, read_vectors(inputs / EXACT_OBSERVED))
    detail = (
        f"On the converter's float32, llama.cpp's log-odds differ from transformers' by at most {error:.2g} on "
        f"{len(wanted)} pairs; the limit is {SAME_MODEL_LOG_ODDS}."
    )
    verdict.require("scores", error <= SAME_MODEL_LOG_ODDS, detail)

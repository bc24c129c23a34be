"""The step that decides whether a GGUF file still is its embedding model or reranker."""

from weightsmith.base.jsonfiles import Json
from weightsmith.base.step import Job
from weightsmith.evaluate.checks.exact import EXACT_OBSERVED
from weightsmith.evaluate.checks.token_ids import describe, differing
from weightsmith.evaluate.formats.gguf.keys import check_converted_keys
from weightsmith.evaluate.formats.gguf.loading import observe_file
from weightsmith.evaluate.formats.gguf.tensors import check_file_tensors
from weightsmith.evaluate.formats.gguf.tokens import check_token_ids, encoder_within_limits
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.metrics.scores import SAME_MODEL_LOG_ODDS, worst_error
from weightsmith.evaluate.metrics.vectors import SAME_MODEL_COSINE, cosines
from weightsmith.evaluate.reference.expected import CHECKED_PASSAGES, Expected, read_expected, read_vectors
from weightsmith.evaluate.runtimes.llamacpp.graph import dequantize
from weightsmith.evaluate.runtimes.observed import Observed
from weightsmith.model.checkpoint import AnyModel, read_any_checkpoint
from weightsmith.model.gguf.converted import read_converted
from weightsmith.model.gguf.file import read_gguf
from weightsmith.model.gguf.names import MODEL_FILE
from weightsmith.model.reranker import DOCUMENT, QUERY, RERANK_TEMPLATE
from weightsmith.model.tensor_map import MAP
from weightsmith.records.verdict import NO_REFERENCE, CheckFailed, Verdict, judging


def run(job: Job) -> None:
    """Writes all that differs between the file and the checkpoint."""
    model, file = read_any_checkpoint(job.inputs / "checkpoint"), read_gguf(job.inputs / "artifact" / MODEL_FILE)
    expected, converted = read_expected(job.inputs / "reference"), read_converted(job.inputs / MAP, model.tensors)
    with judging("ran" if expected.has_reference else NO_REFERENCE, job.output) as verdict:
        observed = observe_file(job, file.metadata, converted.metadata, expected)
        verdict.attempt(check_converted_keys, file.metadata, converted.metadata, verdict)
        verdict.attempt(check_file_tensors, file, converted, job, verdict, dequantize)
        if model.tokenizer.kind == "BPE":
            verdict.attempt(check_token_ids, file.metadata, model, expected, observed, verdict)
        else:
            verdict.attempt(_check_encoder_ids, model, expected, observed, verdict)
        if model.ranks:
            verdict.attempt(_check_rerank_prompt, file.metadata, expected, verdict)
        if expected.has_reference:
            check = _check_scores if model.ranks else _check_vectors
            wanted = read_vectors(job.inputs / "reference")[:CHECKED_PASSAGES]
            check(wanted, read_vectors(job.inputs / EXACT_OBSERVED), verdict)


def _check_vectors(wanted: Logits, found: Logits, verdict: Verdict) -> None:
    least = cosines(wanted, found).min()
    detail = (
        f"On the unrounded weights, the least cosine of llama.cpp's vectors to transformers' is {least:.7f}; "
        f"the limit is {SAME_MODEL_COSINE}."
    )
    verdict.require("embeddings", least >= SAME_MODEL_COSINE, detail)


def _check_scores(wanted: Logits, found: Logits, verdict: Verdict) -> None:
    error = worst_error(wanted, found)
    detail = (
        f"On the unrounded weights, llama.cpp's log-odds differ from transformers' by at most {error:.2g} on "
        f"{len(wanted)} pairs; the limit is {SAME_MODEL_LOG_ODDS}."
    )
    verdict.require("scores", error <= SAME_MODEL_LOG_ODDS, detail)


def _check_rerank_prompt(metadata: Json, expected: Expected, verdict: Verdict) -> None:
    (probe,), template = expected.chats, metadata.get(f"tokenizer.chat_template.{RERANK_TEMPLATE}", "")
    if (prompt := template.replace(QUERY, probe["query"]).replace(DOCUMENT, probe["document"])) != probe["prompt"]:
        raise CheckFailed("rerank prompt", f"llama.cpp would use {prompt!r}, and transformers has {probe['prompt']!r}.")
    verdict.passed("rerank prompt", "The file's prompt for a query and a document is the source's.")


def _check_encoder_ids(model: AnyModel, expected: Expected, observed: Observed, verdict: Verdict) -> None:
    wanted, given = expected.token_ids, observed.token_ids
    if not (texts := differing(wanted, given)):
        verdict.passed("token ids", f"Equal on {len(wanted)} strings.")
        return
    encode, limit = encoder_within_limits(model.tokenizer)
    if unexplained := [text for text in texts if encode(text) != given[text]]:
        raise CheckFailed("token ids", describe(unexplained[0], wanted, given, "llama.cpp"))
    example = describe(texts[0], wanted, given, "llama.cpp")
    verdict.warn(
        "token ids", f"llama.cpp {limit}, so {len(texts)} of {len(wanted)} hard strings get other ids. {example}"
    )

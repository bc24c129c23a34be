"""The step that decides whether a GGUF file still is its embedding model or reranker."""

from weightsmith.base.step import Job
from weightsmith.evaluate.checks.exact import EXACT_OBSERVED
from weightsmith.evaluate.checks.token_ids import describe, differing
from weightsmith.evaluate.formats.gguf.exact import check_against_exact
from weightsmith.evaluate.formats.gguf.reranker import check_reranker
from weightsmith.evaluate.formats.gguf.tokenizer_limits import encoder_within_limits
from weightsmith.evaluate.formats.gguf.tokens import check_token_ids
from weightsmith.evaluate.metrics.vectors import SAME_MODEL_COSINE, cosines
from weightsmith.evaluate.reference.expected import Expected, read_expected, read_vectors
from weightsmith.evaluate.runtimes.observed import EXACT, Observed, read_observed
from weightsmith.model.checkpoint import AnyModel, read_any_checkpoint
from weightsmith.model.gguf.file import read_gguf
from weightsmith.model.gguf.names import MODEL_FILE
from weightsmith.records.verdict import NO_REFERENCE, CheckFailed, Verdict, judging


def run(job: Job) -> None:
    """Writes all that differs between the file and the checkpoint."""
    model, file = read_any_checkpoint(job.inputs / "checkpoint"), read_gguf(job.inputs / "artifact" / MODEL_FILE)
    expected, observed = read_expected(job.inputs / "reference"), read_observed(job.inputs / "observed")
    with judging("ran" if expected.has_reference else NO_REFERENCE, job.output) as verdict:
        verdict.attempt(check_against_exact, file, read_gguf(job.inputs / EXACT / MODEL_FILE), verdict)
        if model.tokenizer.kind == "BPE":
            verdict.attempt(check_token_ids, file.metadata, model, expected, observed, verdict)
        else:
            verdict.attempt(_check_encoder_ids, model, expected, observed, verdict)
        if model.ranks:
            check_reranker(file.metadata, job.inputs, expected, verdict)
        elif expected.has_reference:
            least = cosines(read_vectors(job.inputs / "reference"), read_vectors(job.inputs / EXACT_OBSERVED)).min()
            detail = (
                f"On the converter's float32, the least cosine of llama.cpp's vectors to transformers' is {least:.7f}; "
                f"the limit is {SAME_MODEL_COSINE}."
            )
            verdict.require("embeddings", least >= SAME_MODEL_COSINE, detail)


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

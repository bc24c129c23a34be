"""A GGUF source as llama.cpp runs it: the gate for GGUF files, with the roles exchanged."""

from weightsmith.evaluate.checks.runtime_logits import check_logits
from weightsmith.evaluate.checks.tensors import check_tensors
from weightsmith.evaluate.formats.gguf.settings import check_file_settings
from weightsmith.evaluate.formats.gguf.tensors import canonical_tensors
from weightsmith.evaluate.formats.gguf.tokens import check_token_ids
from weightsmith.evaluate.formats.hf.chat import check_stop_ids
from weightsmith.evaluate.formats.hf.comparison import Case
from weightsmith.evaluate.runtimes.observed import read_observed
from weightsmith.records.verdict import CheckFailed
from weightsmith.sources.gguf.parts import read_parts
from weightsmith.sources.gguf.tokenizer import is_underdescribed
from weightsmith.sources.source import Source


def check_gguf(case: Case, source: Source) -> None:
    """Checks the settings, tensors, token ids and logits against a GGUF source, as llama.cpp reads it."""
    file, observed = read_parts(source.weight_files), read_observed(case.inputs / "observed")
    if not observed.is_finite(case.inputs / "observed"):
        raise CheckFailed("finite logits", "llama.cpp gives NaN or infinity on the source. Use another file.")
    check_file_settings(file, case.expected.settings, case.verdict)
    check_tensors(case.model.tensors, canonical_tensors(file, case.spec), case.verdict)
    if is_underdescribed(file.metadata):
        detail = "The source lacks its pre-tokenizer or its scores, so llama.cpp can't confirm the rebuilt tokenizer."
        case.verdict.warn("token ids", detail)
    else:
        check_token_ids(file.metadata, case.model, case.expected, observed, case.verdict)
    check_stop_ids(case, [])
    check_logits(case.inputs, None, "llama.cpp", case.verdict)

"""The step that decides whether a GGUF file still is its model.

llama.cpp has run the model's conversion before any rounding, and that is held against transformers by its logits. The
file is held against that conversion by its keys and tensors, and against the source by how it reads and ends texts.
"""

from pathlib import Path

from weightsmith.base.step import Job
from weightsmith.evaluate.checks.exact import EXACT_OBSERVED, check_exact_logits
from weightsmith.evaluate.checks.runtime_logits import check_float16_range
from weightsmith.evaluate.checks.settings import check_ends_at_window, check_rotations, unmatched_frequencies
from weightsmith.evaluate.formats.gguf.keys import check_converted_keys, check_family_keys
from weightsmith.evaluate.formats.gguf.loading import observe_file
from weightsmith.evaluate.formats.gguf.projector import check_pictures, check_vision
from weightsmith.evaluate.formats.gguf.sampling import check_sampling
from weightsmith.evaluate.formats.gguf.settings import check_file_settings
from weightsmith.evaluate.formats.gguf.tensors import check_file_tensors
from weightsmith.evaluate.formats.gguf.tokens import check_chat, check_stop_ids, check_token_ids
from weightsmith.evaluate.reference.expected import TRUNCATED_YARN, Expected, read_expected
from weightsmith.evaluate.runtimes.llamacpp.graph import dequantize
from weightsmith.evaluate.runtimes.observed import Observed, read_observed
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.foreign import has_projector
from weightsmith.model.gguf.converted import read_converted
from weightsmith.model.gguf.drafting import MTP_NOT_RUN
from weightsmith.model.gguf.file import GgufFile, read_gguf
from weightsmith.model.gguf.names import MODEL_FILE
from weightsmith.model.native import Model, read_with_family
from weightsmith.model.tensor_map import MAP
from weightsmith.records.verdict import Verdict, judging

RUNTIME, WIDER = "llama.cpp", "gguf-bf16 or gguf-f32"
# llama.cpp slides their window, and reports none.
UNREPORTED_WINDOWS = ("deepseek4", "deepseek41")


def run(job: Job) -> None:
    """Writes all that differs between the file and the checkpoint."""
    inputs, model = job.inputs, read_with_family(job.inputs / "checkpoint")
    file, converted = read_gguf(inputs / "artifact" / MODEL_FILE), read_converted(inputs / MAP, model.tensors)
    expected = read_expected(inputs / "reference")
    exact, is_family = read_observed(inputs / EXACT_OBSERVED), isinstance(model, Model)
    with judging("ran", job.output) as verdict:
        observed = observe_file(job, file.metadata, converted.metadata, expected)
        reference = _reference_for(inputs, expected, exact, verdict)
        if isinstance(model, Model):
            # We know what each of a family's keys means, and so can also see a mistake of the converter's own.
            verdict.attempt(check_file_settings, file, expected.settings, verdict)
            verdict.attempt(check_family_keys, file.metadata, model, verdict)
        else:
            verdict.attempt(check_converted_keys, file.metadata, converted.metadata, verdict)
            if expected.has_reference:
                wanted = read_expected(inputs / reference).rotations
                verdict.attempt(check_rotations, wanted, exact.rotations, RUNTIME, verdict)
        verdict.attempt(check_file_tensors, file, converted, job, verdict, dequantize, with_rope=not is_family)
        verdict.attempt(_check_context, file, model, expected, observed, verdict)
        verdict.attempt(check_sampling, file.metadata, model, verdict)
        verdict.attempt(check_token_ids, file.metadata, model, expected, observed, verdict)
        verdict.attempt(check_chat, file.metadata, model, expected, observed, verdict)
        verdict.attempt(check_stop_ids, file.metadata, model, observed, verdict)
        if expected.has_reference and {tensor.type.name for tensor in file.tensors.values()} - {"F32"} == {"F16"}:
            # llama.cpp keeps all else in float32.
            verdict.attempt(check_float16_range, expected.peak_matmul_input, WIDER, verdict)
        verdict.attempt(check_exact_logits, inputs, expected, RUNTIME, verdict, reference)
        _warn_of_what_was_not_run(file, expected, exact, verdict)
        if model.vision:
            check_vision(model.vision, model.tokenizer, job, verdict)
        elif has_projector(model):
            check_pictures(model.tokenizer, job, verdict)


def _reference_for(inputs: Path, expected: Expected, exact: Observed, verdict: Verdict) -> str:
    """Returns the reference's folder, or that of a second one whose YaRN is rounded as llama.cpp rounds it."""
    truncated = f"reference/{TRUNCATED_YARN}"
    if not (inputs / truncated).exists() or not unmatched_frequencies(expected.rotations, exact.rotations):
        return "reference"
    verdict.warn(
        "YaRN",
        "llama.cpp ignores `truncate: false`, whatever the file says, so some rotary frequencies differ from the "
        "source's. The checks allow for just that, and the figures include it.",
    )
    return truncated


def _check_context(file: GgufFile, model: AnyModel, expected: Expected, observed: Observed, verdict: Verdict) -> None:
    architecture = file.metadata["general.architecture"]
    if not observed.sliding_window and architecture not in UNREPORTED_WINDOWS:
        # transformers' own reading where the reference has it, since a config may leave its window to a default.
        window = expected.settings["sliding_window"] or model.spec.sliding_window
        check_ends_at_window(file.metadata.get(f"{architecture}.context_length", 0), window, RUNTIME, verdict)


def _warn_of_what_was_not_run(file: GgufFile, expected: Expected, exact: Observed, verdict: Verdict) -> None:
    if all(expected.windows[sample.window].start for sample in exact.samples):
        verdict.warn("logits", "llama.cpp allocates no context short enough to use LongRoPE's short factors.")
    drafting = [name for name in expected.unused if "mtp" in name]
    if drafting and any(".nextn." in name for name in file.tensors):
        verdict.warn(
            MTP_NOT_RUN,
            f"transformers does not run the {len(drafting)} tensors for multi-token prediction, such as {drafting[0]}. "
            "So only their rounding is checked.",
        )

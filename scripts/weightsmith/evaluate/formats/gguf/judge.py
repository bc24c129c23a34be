"""The step that decides whether a GGUF file still is its model."""

from functools import partial
from pathlib import Path

from weightsmith.base.step import Job
from weightsmith.evaluate.checks.codes import held_to_codes
from weightsmith.evaluate.checks.exact import EXACT_OBSERVED, check_exact_logits
from weightsmith.evaluate.checks.runtime_logits import check_float16_range, check_logits, require_finite
from weightsmith.evaluate.checks.settings import check_ends_at_window, check_rotations, unmatched_frequencies
from weightsmith.evaluate.checks.tensors import Stored, check_tensors
from weightsmith.evaluate.formats.gguf.exact import check_against_exact
from weightsmith.evaluate.formats.gguf.keys import KeyAccount
from weightsmith.evaluate.formats.gguf.pictures import check_pictures
from weightsmith.evaluate.formats.gguf.projector import check_vision
from weightsmith.evaluate.formats.gguf.sampling import check_sampling
from weightsmith.evaluate.formats.gguf.settings import check_file_settings
from weightsmith.evaluate.formats.gguf.tensors import stored_tensors
from weightsmith.evaluate.formats.gguf.tokens import check_chat, check_stop_ids, check_token_ids
from weightsmith.evaluate.reference.expected import TRUNCATED_YARN, Expected, read_expected
from weightsmith.evaluate.runtimes.observed import EXACT, Observed, read_observed
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.foreign import has_projector
from weightsmith.model.gguf.file import GgufFile, read_gguf
from weightsmith.model.gguf.grids import GRIDS
from weightsmith.model.gguf.names import MODEL_FILE
from weightsmith.model.grid import Grid
from weightsmith.model.native import Model, read_with_family
from weightsmith.records.verdict import CheckFailed, Verdict, judging

WIDER = "gguf-bf16 or gguf-f32"
# llama.cpp slides their window, and reports none.
UNREPORTED_WINDOWS = ("deepseek4", "deepseek41")


def run(job: Job) -> None:
    """Writes all that differs between the file and the checkpoint."""
    model = read_with_family(job.inputs / "checkpoint")
    file = read_gguf(job.inputs / "artifact" / MODEL_FILE)
    expected, observed = read_expected(job.inputs / "reference"), read_observed(job.inputs / "observed")
    with judging("ran", job.output) as verdict:
        decoded = None
        if isinstance(model, Model):
            verdict.attempt(check_file_settings, file, expected.settings, verdict)
            with verdict.recording_failure():
                stored = stored_tensors(file, model.spec)
                stored = held_to_codes(stored, model.spec, job.inputs, verdict, partial(_is_on_grid, file))
                if not check_tensors(model.tensors, stored, verdict, job.threads):
                    decoded = {name: entry.tensor for name, entry in stored.items()}
        else:
            verdict.attempt(check_against_exact, file, read_gguf(job.inputs / EXACT / MODEL_FILE), verdict)
        has_own_weights = not verdict.failures
        verdict.attempt(_check_context, file, model, expected, observed, verdict)
        verdict.attempt(check_sampling, file.metadata, model, verdict)
        verdict.attempt(check_token_ids, file.metadata, model, expected, observed, verdict)
        verdict.attempt(check_chat, file.metadata, model, expected, observed, verdict)
        verdict.attempt(check_stop_ids, file.metadata, model, observed, verdict)
        if isinstance(model, Model):
            verdict.attempt(_check_other_keys, file, model, verdict)
        if expected.has_reference and {tensor.type.name for tensor in file.tensors.values()} - {"F32"} == {"F16"}:
            # llama.cpp keeps all else in float32.
            verdict.attempt(check_float16_range, expected.peak_matmul_input, WIDER, verdict)
        with verdict.recording_failure():
            require_finite(job.inputs / "observed", "llama.cpp", WIDER)
            if not isinstance(model, Model):
                _check_foreign(job.inputs, model, file, expected, verdict)
            elif has_own_weights:
                check_logits(job.inputs, decoded, "llama.cpp", verdict, job.threads)
        if all(expected.windows[sample.window].start for sample in observed.samples):
            verdict.warn("logits", "llama.cpp allocates no context short enough to use LongRoPE's short factors.")
        if model.vision:
            check_vision(model.vision, model.tokenizer, job.inputs, verdict)


def _check_context(file: GgufFile, model: AnyModel, expected: Expected, observed: Observed, verdict: Verdict) -> None:
    window = expected.settings["sliding_window"] if isinstance(model, Model) else model.spec.sliding_window
    architecture = file.metadata["general.architecture"]
    if not observed.sliding_window and architecture not in UNREPORTED_WINDOWS:
        check_ends_at_window(file.metadata.get(f"{architecture}.context_length", 0), window, "llama.cpp", verdict)


def _check_foreign(inputs: Path, model: AnyModel, file: GgufFile, expected: Expected, verdict: Verdict) -> None:
    found, reference = read_observed(inputs / EXACT_OBSERVED).rotations, "reference"
    if (inputs / reference / TRUNCATED_YARN).exists() and unmatched_frequencies(expected.rotations, found):
        reference = f"{reference}/{TRUNCATED_YARN}"
        verdict.warn(
            "YaRN",
            "llama.cpp ignores `truncate: false`, whatever the file says, so some rotary frequencies differ from the "
            "source's. The checks allow for just that, and the figures include it.",
        )
    if expected.has_reference:
        check_rotations(read_expected(inputs / reference).rotations, found, "llama.cpp", verdict)
    check_exact_logits(inputs, expected, "llama.cpp", verdict, reference)
    if has_projector(model):
        check_pictures(model.tokenizer, inputs, verdict)
    drafting = [name for name in expected.unused if "mtp" in name]
    if drafting and any(".nextn." in name for name in file.tensors):
        verdict.warn(
            "multi-token prediction",
            f"transformers does not run the {len(drafting)} tensors for multi-token prediction, such as {drafting[0]}. "
            "So only their rounding is checked.",
        )


def _is_on_grid(file: GgufFile, entry: Stored, grid: Grid) -> bool:
    """llama-quantize gives some matrices a wider type, and those stay as it made them."""
    return GRIDS.get(file.tensors[entry.label].type.name) == grid


def _check_other_keys(file: GgufFile, model: Model, verdict: Verdict) -> None:
    keys = KeyAccount(file.metadata, model)
    if differences := keys.settings + keys.tokenizer:
        raise CheckFailed("other keys", differences[0])
    verdict.passed("other keys", "Token types, special ids and all else that llama.cpp reads agree with the source.")

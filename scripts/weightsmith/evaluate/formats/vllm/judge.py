"""The step that decides whether a compressed-tensors folder still is its model."""

from dataclasses import replace

from weightsmith.base.jsonfiles import read_json
from weightsmith.base.step import Job
from weightsmith.evaluate.checks.decoded import Decoded, check_decoded
from weightsmith.evaluate.checks.generation import check_generation_file
from weightsmith.evaluate.checks.runtime_logits import check_float16_range
from weightsmith.evaluate.checks.side_files import check_chat_template, check_stop_ids, check_tokenizer_file
from weightsmith.evaluate.checks.tensors import Stored
from weightsmith.evaluate.formats.vllm.foreign import check_foreign_folder
from weightsmith.evaluate.formats.vllm.reader import read_vllm
from weightsmith.evaluate.reference.expected import read_expected
from weightsmith.model.checkpoint import GENERATION_CONFIG
from weightsmith.model.names import CONFIG
from weightsmith.model.native import Model, read_with_family
from weightsmith.model.slices import unfused
from weightsmith.model.spec import Spec
from weightsmith.records.verdict import judging


def run(job: Job) -> None:
    """Writes all that differs between the folder and the checkpoint."""
    model, expected = read_with_family(job.inputs / "checkpoint"), read_expected(job.inputs / "reference")
    folder = job.inputs / "artifact"
    config = read_json(folder / CONFIG)
    quantization = config.pop("quantization_config")
    with judging("decoded", job.output) as verdict:
        verdict.attempt(check_tokenizer_file, folder, expected, verdict)
        verdict.attempt(check_chat_template, job.inputs, model, expected, verdict)
        verdict.attempt(
            check_stop_ids, model, read_json(folder / GENERATION_CONFIG).get("eos_token_id"), GENERATION_CONFIG, verdict
        )
        verdict.attempt(check_generation_file, model, folder, verdict, reads_do_sample=False)
        if config["dtype"] == "float16":
            verdict.attempt(check_float16_range, expected.peak_activation, "a source in bfloat16", verdict)
        if isinstance(model, Model):
            stored = _apart(model.spec, read_vllm(folder, quantization, model.spec.shapes()))
            decoded = Decoded("vLLM", config, stored)
            check_decoded(decoded, model, expected, job.inputs, verdict, reach=model.spec.context)
        else:
            check_foreign_folder(model, quantization, job.inputs, verdict)


def _apart(spec: Spec, stored: dict[str, Stored]) -> dict[str, Stored]:
    return {
        part: replace(entry, tensor=tensor)
        for name, entry in stored.items()
        for part, tensor in unfused(spec, {name: entry.tensor}).items()
    }

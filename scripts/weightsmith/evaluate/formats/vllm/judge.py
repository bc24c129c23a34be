"""The step that decides whether a compressed-tensors folder still is its model."""

from dataclasses import replace

from weightsmith.base.jsonfiles import read_json
from weightsmith.base.step import Job
from weightsmith.evaluate.checks.decoded import Decoded, check_decoded, run_in_reference
from weightsmith.evaluate.checks.generation import check_generation_file
from weightsmith.evaluate.checks.runtime_logits import check_float16_range
from weightsmith.evaluate.checks.side_files import check_chat_template, check_stop_ids, check_tokenizer_file
from weightsmith.evaluate.checks.tensors import Stored
from weightsmith.evaluate.formats.vllm.foreign import check_foreign_folder
from weightsmith.evaluate.formats.vllm.reader import read_vllm
from weightsmith.evaluate.formats.vllm.running import in_transformers
from weightsmith.evaluate.reference.expected import read_expected
from weightsmith.model.checkpoint import GENERATION_CONFIG
from weightsmith.model.names import CONFIG
from weightsmith.model.native import Model, read_with_family
from weightsmith.model.slices import unfused
from weightsmith.model.spec import Spec
from weightsmith.records.verdict import Verdict


def run(job: Job) -> None:
    folder, verdict = job.inputs / "artifact", Verdict("decoded")
    model, expected = read_with_family(job.inputs / "checkpoint"), read_expected(job.inputs / "reference")
    config = read_json(folder / CONFIG)
    quantization = config.pop("quantization_config")
    if isinstance(model, Model):
        stored = _apart(model.spec, read_vllm(folder, quantization, model.spec.shapes()))
        check_decoded(Decoded("vLLM", config, stored), model, expected, job.inputs, verdict, reach=model.spec.context)
    else:
        stored = check_foreign_folder(model, quantization, job.inputs, verdict)
    check_tokenizer_file(folder, expected, verdict)
    check_chat_template(job.inputs, model, expected, verdict)
    check_stop_ids(model, read_json(folder / GENERATION_CONFIG).get("eos_token_id"), GENERATION_CONFIG, verdict)
    check_generation_file(model, folder, verdict, reads_do_sample=False)
    if config["dtype"] == "float16":
        check_float16_range(expected.peak_activation, "a source in bfloat16", verdict)
    runnable = in_transformers(model, stored, job.inputs, float32_activations=expected.float32_activations)
    run_in_reference(runnable, expected, job.inputs, verdict)
    verdict.save(job.output)


def _apart(spec: Spec, stored: dict[str, Stored]) -> dict[str, Stored]:
    return {
        part: replace(entry, tensor=tensor)
        for name, entry in stored.items()
        for part, tensor in unfused(spec, {name: entry.tensor}).items()
    }

"""The step that decides whether a compressed-tensors folder still is its model, whatever its architecture."""

from pathlib import Path

from weightsmith.base.jsonfiles import read_json
from weightsmith.base.step import Job
from weightsmith.evaluate.checks.codes import held_to_codes
from weightsmith.evaluate.checks.generation import check_generation_file
from weightsmith.evaluate.checks.runtime_logits import check_float16_range
from weightsmith.evaluate.checks.side_files import check_chat_template, check_stop_ids, check_tokenizer_file
from weightsmith.evaluate.checks.tensors import check_tensors
from weightsmith.evaluate.formats.vllm.reader import read_vllm
from weightsmith.evaluate.reference.expected import read_expected
from weightsmith.model.checkpoint import AnyModel, read_any_checkpoint
from weightsmith.model.names import CONFIG, GENERATION_CONFIG
from weightsmith.model.projections import with_experts_apart
from weightsmith.records.verdict import CheckFailed, Verdict, judging

CHANGED_KEYS = {"dtype", "torch_dtype", "quantization_config"}


def run(job: Job) -> None:
    """Writes all that differs between the folder and the checkpoint."""
    model, expected = read_any_checkpoint(job.inputs / "checkpoint"), read_expected(job.inputs / "reference")
    folder = job.inputs / "artifact"
    with judging("decoded", job.output) as verdict:
        verdict.attempt(_check_configs, model, job.inputs, verdict)
        verdict.attempt(check_tokenizer_file, folder, expected, verdict)
        verdict.attempt(check_chat_template, job.inputs, model, expected, verdict)
        stops = read_json(folder / GENERATION_CONFIG).get("eos_token_id")
        verdict.attempt(check_stop_ids, model, stops, GENERATION_CONFIG, verdict)
        verdict.attempt(check_generation_file, model, folder, verdict, reads_do_sample=False)
        if read_json(folder / CONFIG)["dtype"] == "float16":
            verdict.attempt(check_float16_range, expected.peak_activation, "a source in bfloat16", verdict)
        source = with_experts_apart(model)
        check_tensors(source, held_to_codes(read_vllm(folder, source), None, job.inputs, verdict), verdict, job.threads)


def _check_configs(model: AnyModel, inputs: Path, verdict: Verdict) -> None:
    """vLLM reads them with transformers, so they must be the checkpoint's, key for key."""
    for name in (CONFIG, *model.companions):
        wanted, found = read_json(inputs / "checkpoint" / name), read_json(inputs / "artifact" / name)
        for key in sorted((wanted.keys() | found.keys()) - CHANGED_KEYS):
            if wanted.get(key) != found.get(key):
                detail = f"`{key}` in {name} is {found.get(key)!r:.200}, and the source has {wanted.get(key)!r:.200}."
                raise CheckFailed("hyperparameters", detail)
    verdict.passed("hyperparameters", "The config is the source's, but for its quantisation.")

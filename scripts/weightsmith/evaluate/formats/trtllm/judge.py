"""The step that decides whether a TensorRT-LLM checkpoint still is its model."""

from weightsmith.base.jsonfiles import read_json
from weightsmith.base.step import Job
from weightsmith.evaluate.checks.decoded import check_decoded, check_same_logits
from weightsmith.evaluate.checks.generation import check_generation_file
from weightsmith.evaluate.checks.runtime_logits import check_float16_range
from weightsmith.evaluate.checks.side_files import check_chat_template, check_stop_ids, check_tokenizer_file
from weightsmith.evaluate.formats.trtllm.keys import check_keys
from weightsmith.evaluate.formats.trtllm.reader import WEIGHT_ONLY_BITS, as_built, read_trtllm
from weightsmith.evaluate.metrics.layers import layer_errors
from weightsmith.evaluate.reference.expected import read_expected
from weightsmith.model.names import GENERATION_CONFIG
from weightsmith.model.native import read_checkpoint
from weightsmith.records.verdict import judging


def run(job: Job) -> None:
    """Writes all that differs between the folder and the checkpoint."""
    model, expected = read_checkpoint(job.inputs / "checkpoint"), read_expected(job.inputs / "reference")
    folder = job.inputs / "artifact"
    stated = read_json(folder / "config.json")
    with judging("decoded", job.output) as verdict:
        verdict.attempt(check_keys, folder, stated, model, verdict)
        verdict.attempt(check_tokenizer_file, folder, expected, verdict)
        verdict.attempt(check_chat_template, job.inputs, model, expected, verdict)
        verdict.attempt(
            check_stop_ids, model, read_json(folder / GENERATION_CONFIG).get("eos_token_id"), GENERATION_CONFIG, verdict
        )
        verdict.attempt(check_generation_file, model, folder, verdict)
        if stated["dtype"] == "float16":
            verdict.attempt(check_float16_range, expected.peak_activation, "trtllm-bf16", verdict)
        decoded = read_trtllm(folder, stated)
        exact = check_decoded(decoded, model, expected, job, verdict, reach=stated["max_position_embeddings"])
        if stated["quantization"]["quant_algo"] in WEIGHT_ONLY_BITS:
            weights = as_built(decoded.tensors, stated)
            verdict.layer_errors = layer_errors({name: each.tensor for name, each in decoded.tensors.items()}, weights)
        elif exact:
            check_same_logits(decoded, model, expected, job.inputs, verdict)

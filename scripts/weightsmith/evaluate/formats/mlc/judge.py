"""The step that decides whether an MLC folder still is its model."""

from weightsmith.base.jsonfiles import read_json
from weightsmith.base.step import Job
from weightsmith.evaluate.checks.decoded import Decoded, check_decoded, check_same_logits
from weightsmith.evaluate.checks.generation import check_generation
from weightsmith.evaluate.checks.runtime_logits import check_float16_range
from weightsmith.evaluate.checks.settings import check_context
from weightsmith.evaluate.checks.side_files import check_stop_ids, check_tokenizer_file
from weightsmith.evaluate.formats.mlc.chat import check_conversation
from weightsmith.evaluate.formats.mlc.keys import CHAT_CONFIG, SAMPLING_DEFAULTS, check_keys
from weightsmith.evaluate.formats.mlc.settings import transformers_config
from weightsmith.evaluate.formats.mlc.tensors import check_shard_sums, read_tensors
from weightsmith.evaluate.reference.expected import read_expected
from weightsmith.model.native import read_checkpoint
from weightsmith.records.verdict import judging


def run(job: Job) -> None:
    """Writes all that differs between the folder and the checkpoint."""
    model, expected = read_checkpoint(job.inputs / "checkpoint"), read_expected(job.inputs / "reference")
    folder = job.inputs / "artifact"
    stated = read_json(folder / CHAT_CONFIG)
    template, reach = stated["conv_template"], stated["context_window_size"]
    with judging("decoded", job.output) as verdict:
        verdict.attempt(check_stop_ids, model, template["stop_token_ids"], "conv_template.stop_token_ids", verdict)
        sampling = {name: stated.get(name, usual) for name, usual in SAMPLING_DEFAULTS.items()}
        verdict.attempt(
            check_generation, model, sampling | {"stop_strings": template.get("stop_str", [])}, CHAT_CONFIG, verdict
        )
        verdict.attempt(check_keys, folder, stated, model, verdict)
        verdict.attempt(check_tokenizer_file, folder, expected, verdict)
        verdict.attempt(check_conversation, template, model, expected, verdict, chosen="conv_template" in job.params)
        if "f16" in stated["quantization"]:
            verdict.attempt(check_float16_range, expected.peak_activation, "mlc-q4f32_1", verdict)
        long_rope = "MLC chooses LongRoPE's factors by the number of tokens in one step"
        verdict.attempt(check_context, reach, expected.settings["short_context"], long_rope, verdict)
        with verdict.recording_failure():
            config = transformers_config(stated, model.spec.context)
            decoded = Decoded("MLC", config, read_tensors(folder, config))
            if check_decoded(decoded, model, expected, job, verdict, reach=reach):
                check_same_logits(decoded, model, expected, job.inputs, verdict)
        check_shard_sums(folder)

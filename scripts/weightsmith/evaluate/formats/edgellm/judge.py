"""The step that decides whether Edge-LLM's export still is its model. Only TensorRT can run its graph."""

import transformers

from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.base.step import Job
from weightsmith.evaluate.checks.codes import held_to_codes
from weightsmith.evaluate.checks.runtime_logits import check_float16_range
from weightsmith.evaluate.checks.settings import check_settings
from weightsmith.evaluate.checks.side_files import check_chat_template, check_stop_ids, check_tokenizer_file
from weightsmith.evaluate.checks.tensors import CHECK, check_tensors
from weightsmith.evaluate.formats.edgellm.reader import read_export
from weightsmith.evaluate.reference.expected import read_expected
from weightsmith.evaluate.reference.settings import family_settings
from weightsmith.model.names import EMBEDDING, HEAD
from weightsmith.model.native import read_checkpoint
from weightsmith.records.verdict import Verdict

SETTINGS = (
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
    *("num_key_value_heads", "head_dim", "max_position_embeddings", "rms_norm_eps"),
)


def run(job: Job) -> None:
    folder, verdict = job.inputs / "artifact", Verdict("decoded")
    model, expected = read_checkpoint(job.inputs / "checkpoint"), read_expected(job.inputs / "reference")
    stated = read_json(folder / "config.json")
    check_settings(expected.settings, _settings(stated), verdict)
    stored = held_to_codes(read_export(folder, model.spec), None, job.inputs, verdict)
    canonical = {HEAD: model.tensors[EMBEDDING], **model.tensors}
    if unnamed := [name for name, tensor in canonical.items() if name not in stored and len(tensor.shape) == 1]:
        verdict.warn(
            CHECK, f"{len(unnamed)} vectors have no name in the export, so only the engine's logits check them."
        )
    check_tensors({name: tensor for name, tensor in canonical.items() if name not in unnamed}, stored, verdict)
    check_tokenizer_file(folder, expected, verdict)
    check_chat_template(job.inputs, model, expected, verdict)
    check_stop_ids(model, stated.get("eos_token_id"), "Edge-LLM's config.json", verdict)
    check_float16_range(expected.peak_activation, "engine-tensorrt-fp32", verdict)
    verdict.save(job.output)


def _settings(stated: Json) -> Json:
    rope = {"rope_type": "default", **(stated.get("rope_scaling") or {}), "rope_theta": stated["rope_theta"]}
    values = {key: stated[key] for key in SETTINGS}
    return family_settings(transformers.AutoConfig.for_model(stated["model"], rope_parameters=rope, **values))

"""The step that decides whether Edge-LLM's export still is its model, whatever its architecture."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from weightsmith.base.jsonfiles import Json
from weightsmith.base.step import Job
from weightsmith.evaluate.checks.codes import held_to_codes
from weightsmith.evaluate.checks.experts import check_routed_sample
from weightsmith.evaluate.checks.runtime_logits import check_float16_range, check_sample
from weightsmith.evaluate.checks.settings import check_rotations
from weightsmith.evaluate.checks.side_files import check_chat_template, check_stop_ids, check_tokenizer_file
from weightsmith.evaluate.checks.tensors import check_tensors
from weightsmith.evaluate.formats.edgellm.graph import Export
from weightsmith.evaluate.formats.edgellm.plugins import ATTENTION, INT4_EXPERTS, INT4_MATMUL
from weightsmith.evaluate.formats.edgellm.tensors import check_by_values, language_model_tensors, stored_by_name
from weightsmith.evaluate.reference.expected import Expected, read_expected
from weightsmith.evaluate.runtimes.edgellm import in_transformers
from weightsmith.evaluate.runtimes.observed import Sample
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.model.tensors import Tensor
from weightsmith.records.verdict import CheckFailed, Verdict, judging
from weightsmith.running.loading import read_config

# The runtime sizes its buffers by these.
SETTINGS = ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "max_position_embeddings")
TOKENS = 256
HYPERPARAMETERS = "hyperparameters"


def run(job: Job) -> None:
    """Writes all that differs between the export and the checkpoint. Only TensorRT's own kernels are not run."""
    folder, checkpoint = job.inputs / "artifact", job.inputs / "checkpoint"
    model, expected = read_any_checkpoint(checkpoint), read_expected(job.inputs / "reference")
    source = {name: tensor for name, tensor in language_model_tensors(model).items() if name not in expected.unused}
    with judging("decoded", job.output) as verdict:
        export = Export(folder)
        verdict.attempt(_check_rotations, export, expected, verdict)
        verdict.attempt(_check_settings, export, read_config(checkpoint).get_text_config(), verdict)
        verdict.attempt(_check_weights, export, source, job.inputs, verdict)
        verdict.attempt(check_tokenizer_file, folder, expected, verdict)
        verdict.attempt(check_chat_template, job.inputs, model, expected, verdict)
        verdict.attempt(check_stop_ids, model, export.config.get("eos_token_id"), "Edge-LLM's config.json", verdict)
        verdict.attempt(check_float16_range, expected.peak_activation, "engine-llamacpp-bf16", verdict)
        verdict.attempt(_check_logits, export, expected, job.inputs, verdict)


def _check_rotations(export: Export, expected: Expected, verdict: Verdict) -> None:
    found = [frequencies.tolist() for frequencies in export.rotations().values() if frequencies.any()]
    check_rotations(expected.rotations, found, "Edge-LLM", verdict)


def _check_settings(export: Export, config: Any, verdict: Verdict) -> None:
    """Those that a short text would not show: the sizes, each layer's window, and each norm's epsilon."""
    stated: Json = config.to_dict()
    for key in SETTINGS:
        if export.config.get(key) != (wanted := getattr(config, key)):
            raise CheckFailed(HYPERPARAMETERS, f"{key} is {export.config.get(key)}, and the source has {wanted}.")
    attention = [node.attributes for node in export.nodes if node.kind == ATTENTION]
    windows = [each["sliding_window_size"] for each in attention]
    wanted = [-1] * len(windows)
    if "sliding_attention" in (kinds := stated.get("layer_types") or ()):
        wanted = [stated["sliding_window"] if kind == "sliding_attention" else -1 for kind in kinds]
    if windows != wanted:
        raise CheckFailed(HYPERPARAMETERS, f"The layers' windows are {windows}, and the source has {wanted}.")
    known = [value for key, value in stated.items() if key.endswith(("_eps", "_epsilon"))]
    for epsilon in (export.config["rms_norm_eps"], *export.epsilons()):
        if not any(math.isclose(epsilon, each, rel_tol=1e-6) for each in known):
            raise CheckFailed(HYPERPARAMETERS, f"A norm's epsilon is {epsilon:.7g}, and the source has {known[0]}.")
    verdict.passed(HYPERPARAMETERS, "The sizes, the attention windows and the norms' epsilons equal the source's.")


def _check_weights(export: Export, source: Mapping[str, Tensor], inputs: Path, verdict: Verdict) -> None:
    named = stored_by_name(export, source)
    verdict.attempt(check_by_values, export, {name: t for name, t in source.items() if name not in named}, verdict)
    if named:
        wanted = {name: tensor for name, tensor in source.items() if name in named}
        check_tensors(wanted, held_to_codes(named, None, inputs, verdict), verdict)


def _check_logits(export: Export, expected: Expected, inputs: Path, verdict: Verdict) -> None:
    """Shows the wiring, and that the constants into which the exporter has folded weights are right."""
    window = replace(expected.windows[0], ids=expected.windows[0].ids[:TOKENS])
    found = export.logits(window.ids)
    if any(node.kind in (INT4_MATMUL, INT4_EXPERTS) for node in export.nodes):
        wanted, oracle = in_transformers(inputs).logits(window), "transformers on its 4-bit matrices"
    else:
        wanted, oracle = window.logits(inputs / "reference")[:TOKENS], "transformers on the source"
    # Among many experts, the rounding of constants to float16 sends many a token to another one.
    check, precision = (check_routed_sample, "float16") if expected.has_experts else (check_sample, "widened float16")
    sample = Sample("logits", window.number, list(range(len(found))), precision)
    check(sample, wanted, found, "With its plugins computed by Weightsmith, the graph", verdict, oracle)

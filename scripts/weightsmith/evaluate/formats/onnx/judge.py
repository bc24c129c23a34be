"""The step that decides whether an ONNX folder still is its model."""

from pathlib import Path

from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.base.step import Job
from weightsmith.evaluate.checks.codes import held_to_codes
from weightsmith.evaluate.checks.generation import check_generation, check_generation_file
from weightsmith.evaluate.checks.runtime_logits import check_float16_range, check_logits, require_finite
from weightsmith.evaluate.checks.settings import check_settings
from weightsmith.evaluate.checks.side_files import check_chat_template, check_stop_ids, check_tokenizer_file
from weightsmith.evaluate.checks.tensors import check_tensors
from weightsmith.evaluate.checks.token_ids import describe, differing
from weightsmith.evaluate.formats.onnx.reader import GraphFile
from weightsmith.evaluate.reference.expected import Expected, read_expected
from weightsmith.evaluate.runtimes.observed import Observed, read_observed
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.names import GENAI_CONFIG, GENERATION_CONFIG
from weightsmith.model.native import read_checkpoint
from weightsmith.model.sampling import in_effect
from weightsmith.model.slices import fused, unfused
from weightsmith.records.verdict import Verdict, judging

WIDER = "onnx-fp32 or onnx-portable-fp32"
GENAI_DEFAULTS = {
    "do_sample": False,
    "top_k": 50,
    "top_p": 0.0,
    "num_beams": 1,
    **dict.fromkeys(("temperature", "repetition_penalty", "length_penalty"), 1.0),
    **dict.fromkeys(("min_length", "no_repeat_ngram_size"), 0),
}


def run(job: Job) -> None:
    """Writes all that differs between the folder and the checkpoint."""
    model, expected = read_checkpoint(job.inputs / "checkpoint"), read_expected(job.inputs / "reference")
    with judging("ran", job.output) as verdict:
        graph = GraphFile(job.inputs / "artifact/model.onnx")
        check_texts(job.inputs, model, expected, read_observed(job.inputs / "observed"), verdict)
        if graph.is_float16:
            verdict.attempt(check_float16_range, expected.peak_activation, WIDER, verdict)
        verdict.attempt(check_settings, expected.settings, graph.settings(expected.settings), verdict)
        stored = graph.tensors(model.spec.unfused().shapes())
        stored = held_to_codes(stored, model.spec, job.inputs, verdict)
        exact = check_tensors(unfused(model.spec, model.tensors), stored, verdict, job.threads)
        require_finite(job.inputs / "observed", "ONNX Runtime", WIDER)
        decoded = None if exact else fused(model.spec, {name: entry.tensor for name, entry in stored.items()})
        check_logits(job.inputs, decoded, "ONNX Runtime", verdict)


def check_texts(inputs: Path, model: AnyModel, expected: Expected, observed: Observed, verdict: Verdict) -> None:
    """Checks the token ids, the chat prompts, the stop ids and the generation settings."""
    folder = inputs / "artifact"
    verdict.attempt(check_tokenizer_file, folder, expected, verdict)
    verdict.attempt(check_chat_template, inputs, model, expected, verdict)
    if (folder / GENAI_CONFIG).exists():
        verdict.attempt(check_stop_ids, model, observed.stop_ids, "ONNX Runtime GenAI", verdict)
        verdict.attempt(_check_search, read_json(folder / GENAI_CONFIG), model, verdict)
        _warn_of_genai(folder, expected, observed, verdict)
    else:
        verdict.attempt(
            check_stop_ids, model, read_json(folder / GENERATION_CONFIG).get("eos_token_id"), GENERATION_CONFIG, verdict
        )
        verdict.attempt(check_generation_file, model, folder, verdict)


def _check_search(config: Json, model: AnyModel, verdict: Verdict) -> None:
    defaults = dict(GENAI_DEFAULTS)
    # GenAI would fail on these, so they are not in its reach.
    if config["model"]["decoder"]["session_options"]["provider_options"]:
        del defaults["no_repeat_ngram_size"]
    if model.sampling.get("do_sample"):
        del defaults["num_beams"], defaults["length_penalty"]
    found = {name: config["search"].get(name, usual) for name, usual in defaults.items()}
    if "max_length" in in_effect(model.sampling, model.spec.context):
        found["max_length"] = config["search"].get("max_length")
    check_generation(model, found, GENAI_CONFIG, verdict)


def _warn_of_genai(folder: Path, expected: Expected, observed: Observed, verdict: Verdict) -> None:
    """The tokenizer's files have been found right, so what differs is GenAI's own reading of them."""
    wanted = {text: ids for text, ids in expected.token_ids.items() if text in observed.token_ids}
    if texts := differing(wanted, observed.token_ids):
        verdict.warn(
            "token ids in GenAI",
            f"GenAI's own tokenizer differs from tokenizer.json on {len(texts)} of {len(wanted)} hard strings. "
            + describe(texts[0], wanted, observed.token_ids, "GenAI"),
        )
    for probe, prompt in zip(expected.chats, observed.chats, strict=True):
        if prompt.get("text") != (text := probe["prompt"]):
            found = prompt.get("text") or prompt.get("error")
            verdict.warn("chat prompt in GenAI", f"GenAI's template engine gives {found!r:.300} for {text!r:.300}.")
            break
    if read_json(folder / GENAI_CONFIG)["model"]["decoder"]["session_options"]["provider_options"]:
        verdict.warn("provider", "The folder is for CUDA, and the gate has run it on the CPU.")

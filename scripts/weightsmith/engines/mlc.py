"""The step that compiles MLC's model library for the GPU, and puts it beside the weights."""

import sys
from dataclasses import fields

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json, read_json, write_json
from weightsmith.base.step import Job
from weightsmith.engines.folder import copy_from_artifact, finish, run_tool
from weightsmith.engines.vendor import import_from_image

CHAT_CONFIG = "mlc-chat-config.json"
LIBRARY = "model.so"
# MLC drops a key that it does not know, and then computes as with these values.
TAKEN_FOR_GRANTED = {"tie_word_embeddings": False, "partial_rotary_factor": 1.0, "rope_scaling": None}


def run(job: Job) -> None:
    """Writes the weights, a chat config with the engine's limits, and the compiled library."""
    version, limits = import_from_image("mlc_llm").__version__, job.params["limits"]
    copy_from_artifact(job, (path.name for path in (job.inputs / "artifact").iterdir()))
    # In the file and not as --overrides, since the runtime reads them from there too.
    config = read_json(job.output / CHAT_CONFIG)
    _refuse_ignored_keys(config, version)
    lengths = {"context_window_size": limits["context"], "prefill_chunk_size": limits["prompt"]}
    config["model_config"] |= lengths | {"max_batch_size": limits["batch"]}
    write_json(job.output / CHAT_CONFIG, config | lengths)
    run_tool(
        "MLC LLM",
        [
            *(sys.executable, "-m", "mlc_llm", "compile", job.output / CHAT_CONFIG),
            *("--device", "cuda"),
            *("--output", job.output / LIBRARY),
        ],
    )
    finish(job, LIBRARY, f"MLC LLM {version}")


def _refuse_ignored_keys(config: Json, version: str) -> None:
    known = {each.name for each in fields(import_from_image("mlc_llm.model").MODELS[config["model_type"]].config)}
    for key, usual in TAKEN_FOR_GRANTED.items():
        if key not in known and config["model_config"].get(key, usual) != usual:
            raise UserError(
                f"MLC LLM {version} ignores {key} for {config['model_type']}, and this model needs it. Name an image "
                "with a newer MLC in options.engine.image, or ask for another builder."
            )

"""The step that becomes MLC's server."""

import inspect
import os
import runpy
import sys
from collections.abc import Sequence

from weightsmith.base.errors import UserError
from weightsmith.base.step import Job
from weightsmith.engines.vendor import import_from_image
from weightsmith.evaluate.runtimes.serving import FOLDER, KEY_VARIABLE, SERVE_LLAMACPP, Serving


def command(serving: Serving) -> list[str]:
    """Returns the command line of `mlc_llm serve`, with the engine's limits."""
    limits = {
        "max_num_sequence": serving.batch,
        "max_total_seq_length": serving.batch * serving.context,
        "prefill_chunk_size": serving.prompt,
    }
    return serving.command(
        *("mlc_llm", "serve", FOLDER, "--model-lib", FOLDER / serving.file, "--device", "cuda"),
        # Or any web page that the user opens could read its answers.
        *("--allow-origins", "[]"),
        *("--overrides", ";".join(f"{name}={value}" for name, value in limits.items())),
    )


def run(job: Job) -> None:
    """Becomes the server of the result's engine."""
    run_mlc(command(Serving(**job.params)), os.environ.pop(KEY_VARIABLE, None))


def run_mlc(command: Sequence[str], key: str | None) -> None:
    """Runs MLC in this process. It takes its key only as an argument, which so is on no command line."""
    print("running:", *command, flush=True)
    if key and "api_key" not in inspect.signature(import_from_image("mlc_llm.interface.serve").serve).parameters:
        raise UserError(
            f"The MLC in this image is too old to take an API key. Leave out --api-key and {KEY_VARIABLE}, or name an "
            f"image with a newer MLC in --image. {SERVE_LLAMACPP}"
        )
    sys.argv = [*command, *([f"--api-key={key}"] if key else [])]
    runpy.run_module(command[0], run_name="__main__")

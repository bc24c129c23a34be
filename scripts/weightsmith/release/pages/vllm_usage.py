"""The part of a vLLM engine's card that starts it without Weightsmith."""

import shlex
from pathlib import Path

from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.runtimes.serving import describe_engine
from weightsmith.evaluate.runtimes.vllm.serve import MTP_FLAGS, QUIET, model_flags
from weightsmith.host.images.vendor import definitions_on
from weightsmith.model.gguf.drafting import MTP

INSIDE = Path("/model")
PORT = 8080


def docker_usage(name: str, description: Json) -> list[str]:
    """Returns paragraphs with a `docker run` line for the engine's device, or none for a CPU.

    The image is the platform's, since the name of a user's own is not passed on.
    """
    device, served = description["device"], describe_engine(description, [])
    if not device["sm"]:
        return []
    image = definitions_on(device.get("jetpack"))["vllm"]["image"]
    lines = [
        f"docker run --rm {'--runtime nvidia' if device.get('jetpack') else '--gpus all'} --ipc host",
        f'-p 127.0.0.1:{PORT}:{PORT} -v "$PWD":{INSIDE}:ro',
        " ".join(f"-e {variable}={value}" for variable, value in QUIET.items()),
        f"--entrypoint vllm {image}",
        shlex.join(["serve", *model_flags(served, INSIDE)]),
        shlex.join([f"--served-model-name={name}", "--host", "0.0.0.0", "--port", str(PORT)]),
    ]
    paragraphs = ["Or without Weightsmith, from this folder:", "```sh\n" + " \\\n  ".join(lines) + "\n```"]
    if description["vllm"]["has_mtp"] and served.draft != MTP:
        paragraphs.append(
            f"It has layers for multi-token prediction, which the gate has not run. To draft with them, add "
            f"`{shlex.join(MTP_FLAGS)}`."
        )
    return paragraphs

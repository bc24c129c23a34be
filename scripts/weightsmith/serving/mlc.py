"""Starts MLC's server in this process. It takes its key only as an argument, which so is on no command line."""

import inspect
import runpy
import sys
from collections.abc import Sequence

from weightsmith.base.errors import UserError
from weightsmith.engines.vendor import import_from_image
from weightsmith.serving.commands import KEY_VARIABLE, SERVE_LLAMACPP


def run_mlc(command: Sequence[str], key: str | None) -> None:
    if key and "api_key" not in inspect.signature(import_from_image("mlc_llm.interface.serve").serve).parameters:
        raise UserError(
            f"The MLC in this image is too old to take an API key. Leave out --api-key and {KEY_VARIABLE}, or name an "
            f"image with a newer MLC in --image. {SERVE_LLAMACPP}"
        )
    sys.argv = [*command, *([f"--api-key={key}"] if key else [])]
    runpy.run_module(command[0], run_name="__main__")

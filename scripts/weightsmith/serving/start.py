"""The program that becomes a result's server."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.base.step import Job
from weightsmith.engines.folder import EXAMPLE
from weightsmith.engines.llamacpp import layout
from weightsmith.model.gguf.header import read_header
from weightsmith.model.gguf.sampling import sampling_flags
from weightsmith.serving.commands import FOLDER, KEY_VARIABLE, TRTLLM_TOKENIZER, Serving, server_command
from weightsmith.serving.mlc import run_mlc
from weightsmith.serving.trtllm import write_tokenizer_folder


def run(job: Job) -> None:
    serving, key = _with_sampling(Serving(**job.params)), os.environ.pop(KEY_VARIABLE, None)
    command = server_command(serving)
    print("running:", *command, flush=True)
    if serving.runtime == "mlc":
        run_mlc(command, key)
        return
    program = _own_server(job.scratch) if (FOLDER / layout.SERVER).exists() else shutil.which(command[0])
    if program is None:
        raise UserError(f"This engine's image has no {command[0]}. The result's {EXAMPLE} loads it and generates.")
    if serving.runtime == "trtllm":
        write_tokenizer_folder(FOLDER, TRTLLM_TOKENIZER)
    os.execve(program, command, os.environ | ({"LLAMA_API_KEY": key} if key else {}))


def _with_sampling(serving: Serving) -> Serving:
    """Adds the source's settings that llama-server takes only as flags. The user's own come later, and so prevail."""
    if serving.runtime != "llamacpp":
        return serving
    return replace(serving, flags=[*sampling_flags(read_header(FOLDER / serving.file)[0]), *serving.flags])


def _own_server(scratch: Path) -> Path:
    """A copy, since no file of a result is executable. It looks for its libraries beside its folder."""
    copy = scratch / layout.SERVER
    copy.parent.mkdir()
    shutil.copyfile(FOLDER / layout.SERVER, copy).chmod(0o755)
    (scratch / layout.LIBRARIES).symlink_to((FOLDER / layout.LIBRARIES).absolute())
    return copy

"""The step that becomes llama-server, and what the host must know of a GGUF to start it. Needs no numpy."""

import csv
import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from weightsmith.base.step import Job
from weightsmith.engines.llamacpp import layout
from weightsmith.evaluate.runtimes.serving import FOLDER, KEY_VARIABLE, Served, Serving, become
from weightsmith.model.companions import POOLING_TYPES
from weightsmith.model.gguf.cache import CHECKPOINTS, model_keys
from weightsmith.model.gguf.header import read_header
from weightsmith.model.gguf.projector import PROJECTOR_PREFIX
from weightsmith.model.gguf.sampling import sampling_flags

# A GGUF has no limit but the model's, which would often take more memory than the weights.
USUAL_CONTEXT = 4096
MOST_EMBEDDED_TOKENS = 2048


def describe_gguf(folder: Path, files: Sequence[str], context: int | None) -> Served:
    """Reads from the file's header what it is for, and how long a context it takes."""
    projector = projector_among(files)
    file = min(name for name in files if name != projector)
    keys = model_keys(read_header(folder / file)[0])
    ranks = keys.get("pooling_type") == POOLING_TYPES["rank"]
    embeds = bool(keys.get("pooling_type")) and not ranks
    length = min(context or (MOST_EMBEDDED_TOKENS if embeds else USUAL_CONTEXT), keys["context_length"])
    return Served(file=file, context=length, prompt=length, projector=projector, embeds=embeds, ranks=ranks)


def projector_among(files: Sequence[str]) -> str | None:
    """Returns the name of a result's projector, if it has one. A model's own name may start like that too."""
    found = [name for name in files if name.startswith(PROJECTOR_PREFIX)]
    return max(found, key=len) if found and len(files) > 1 else None


def first_key(keys: str) -> str:
    """Returns one API key that llama-server will take, since it reads its key as a row of CSV."""
    return next((key.strip() for row in csv.reader([keys]) for key in row if key.strip()), "")


def command(serving: Serving) -> list[str]:
    """Returns llama-server's command line."""
    words: list[object] = [
        *(Path(layout.SERVER).name, "--model", FOLDER / serving.file, "--alias", serving.name),
        *("--ctx-size", serving.batch * serving.context, "--parallel", serving.batch),
        # It would shrink the context, move layers to the CPU, and keep 8 GB of old prompts.
        *("--fit", "off", "--cache-ram", 0),
        # It would keep 32 copies of a recurrent state or a sliding window.
        *("--ctx-checkpoints", CHECKPOINTS),
        # Or any web page that the user opens could talk to it.
        *("--cors-origins", "localhost"),
        *("--jinja", "--no-ui", "--offline"),
    ]
    if serving.on_gpu:
        # Named, so that it stops without its GPU and does not go on with the CPU.
        words += ["--device", "CUDA0", "--gpu-layers", "all"]
    if serving.projector:
        words += ["--mmproj", FOLDER / serving.projector]
    if serving.ranks:
        words.append("--rerank")
    if serving.embeds:
        # An encoder takes a text in one batch.
        words += ["--embeddings", "--batch-size", serving.context, "--ubatch-size", serving.context]
    return serving.command(*words)


def run(job: Job) -> None:
    """Becomes the engine's own llama-server, or else the image's, with the source's sampling settings."""
    serving, key = Serving(**job.params), os.environ.get(KEY_VARIABLE)
    serving = replace(serving, flags=[*sampling_flags(read_header(FOLDER / serving.file)[0]), *serving.flags])
    program = _own_server(job.scratch) if (FOLDER / layout.SERVER).exists() else None
    become(command(serving), program, **({"LLAMA_API_KEY": key} if key else {}))


def _own_server(scratch: Path) -> Path:
    """Makes a copy, since no file of a result is executable. It looks for its libraries beside its folder."""
    copy = scratch / layout.SERVER
    copy.parent.mkdir()
    shutil.copyfile(FOLDER / layout.SERVER, copy).chmod(0o755)
    (scratch / layout.LIBRARIES).symlink_to((FOLDER / layout.LIBRARIES).absolute())
    return copy

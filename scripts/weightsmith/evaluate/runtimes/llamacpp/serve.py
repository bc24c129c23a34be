"""The step that becomes llama-server, and what the host must know of a GGUF to start it. Needs no numpy."""

import csv
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from weightsmith.base.devices import RUNTIME_BYTES
from weightsmith.base.jsonfiles import Json
from weightsmith.base.meminfo import read_meminfo
from weightsmith.base.step import Job
from weightsmith.engines.llamacpp import layout
from weightsmith.evaluate.runtimes.serving import FOLDER, KEY_VARIABLE, Offer, Served, Serving, become, projector_among
from weightsmith.model.companions import POOLING_TYPES
from weightsmith.model.gguf.cache import CHECKPOINTS, FLOAT_CACHE, SequenceMemory, model_keys
from weightsmith.model.gguf.drafting import DRAFT_FILE, MODEL, MTP, NO_DRAFT, SPEC_TYPES
from weightsmith.model.gguf.header import read_header
from weightsmith.model.gguf.sampling import sampling_flags

# A GGUF has no limit but the model's, which would often take more memory than the weights.
USUAL_CONTEXT = 4096
MOST_EMBEDDED_TOKENS = 2048
USUAL_CLIENTS = 2
CONTEXT_FLAGS, CLIENT_FLAGS = ("-c", "--ctx-size", "--ctx_size"), ("-np", "--parallel")


def describe_gguf(files: Mapping[str, Path], context: int | None) -> Served:
    """Reads from the file's header what it is for, and how long a context it takes."""
    projector = projector_among(list(files))
    file = min(name for name in files if name != projector)
    keys = model_keys(read_header(files[file])[0])
    ranks = keys.get("pooling_type") == POOLING_TYPES["rank"]
    embeds = bool(keys.get("pooling_type")) and not ranks
    length = min(context or (MOST_EMBEDDED_TOKENS if embeds else USUAL_CONTEXT), keys["context_length"])
    return Served(
        file=file,
        context=length,
        prompt=length,
        projector=projector,
        embeds=embeds,
        ranks=ranks,
        may_add_clients=not (embeds or ranks),
    )


def first_key(keys: str) -> str:
    """Returns one API key that llama-server will take, since it reads its key as a row of CSV."""
    return next((key.strip() for row in csv.reader([keys]) for key in row if key.strip()), "")


def offer(get: Callable[[str], Json]) -> Offer:
    """Reads the limits that llama-server has really started with."""
    said = get("/props")
    ignores_tools = said.get("chat_template_caps", {}).get("supports_tools") is False
    return Offer(said["default_generation_settings"]["n_ctx"], said["total_slots"], ignores_tools)


def with_clients(serving: Serving, metadata: Json, spare_bytes: int) -> Serving:
    """Gives a GGUF two clients if their KV caches fit, and keeps the context each client's whatever the flags say.

    llama-server divides its --ctx-size among the clients. That stays so only where the user has set both.
    """
    asked_context, without_context = _taken_out(serving.flags, CONTEXT_FLAGS)
    asked_clients, others = _taken_out(without_context, CLIENT_FLAGS)
    if asked_context is not None and asked_clients is not None:
        return serving
    # A size of 0 stands for the model's own.
    context = serving.context if asked_context is None else asked_context or model_keys(metadata)["context_length"]
    fits = USUAL_CLIENTS * SequenceMemory.of(metadata).bytes_for(context) <= spare_bytes
    clients = asked_clients or (USUAL_CLIENTS if serving.may_add_clients and fits else serving.batch)
    return replace(serving, context=context, batch=clients, flags=others)


def _taken_out(flags: list[str], names: Sequence[str]) -> tuple[int | None, list[str]]:
    """Returns the last number that a flag has been given, and the other flags."""
    places = [place for place, (name, value) in enumerate(pairwise(flags)) if name in names and value.isdecimal()]
    others = [word for place, word in enumerate(flags) if place not in places and place - 1 not in places]
    return int(flags[places[-1] + 1]) if places else None, others


def model_flags(served: Served, folder: Path) -> list[str]:
    """Returns the flags that load a result's files, and serve them within its limits."""
    words: list[object] = [
        *("--model", folder / served.file, "--ctx-size", served.batch * served.context, "--parallel", served.batch),
        # It would shrink the context, move layers to the CPU, and keep 8 GB of old prompts.
        *("--fit", "off", "--cache-ram", 0),
        # It would keep 32 copies of a recurrent state or a sliding window.
        *("--ctx-checkpoints", CHECKPOINTS),
        # Or any web page that the user opens could talk to it.
        *("--cors-origins", "localhost"),
        *("--jinja", "--no-ui", "--offline"),
    ]
    if served.kv_cache != FLOAT_CACHE:
        words += ["--cache-type-k", served.kv_cache, "--cache-type-v", served.kv_cache]
    if served.draft != NO_DRAFT:
        words += ["--spec-type", SPEC_TYPES[served.draft]]
    if served.draft in (MODEL, MTP):
        # The draft has threads of its own. With the model's spinning meanwhile, a CPU would be four times as slow.
        words += ["--poll", 0]
    if served.draft == MODEL:
        words += ["--spec-draft-model", folder / DRAFT_FILE]
    if served.projector:
        words += ["--mmproj", folder / served.projector]
    if served.ranks:
        words.append("--rerank")
    if served.embeds:
        # An encoder takes a text in one batch.
        words += ["--embeddings", "--batch-size", served.context, "--ubatch-size", served.context]
    return list(map(str, words))


def gpu_flags(served: Served) -> list[str]:
    """Returns the flags that name the GPU, so that the server stops without it and does not go on with the CPU."""
    of_draft = ["--spec-draft-device", "CUDA0", "--spec-draft-ngl", "all"] if served.draft == MODEL else []
    return ["--device", "CUDA0", "--gpu-layers", "all", *of_draft]


def command(serving: Serving) -> list[str]:
    """Returns llama-server's command line."""
    on_gpu = gpu_flags(serving) if serving.on_gpu else []
    return serving.command(Path(layout.SERVER).name, *model_flags(serving, FOLDER), "--alias", serving.name, *on_gpu)


def run(job: Job) -> None:
    """Becomes the engine's own llama-server, or else the image's, with the source's sampling settings."""
    serving, key = Serving(**job.params), os.environ.get(KEY_VARIABLE)
    metadata, weights = (
        read_header(FOLDER / serving.file)[0],
        sum(path.stat().st_size for path in FOLDER.glob("*.gguf")),
    )
    serving = with_clients(serving, metadata, read_meminfo(Path("/"))["MemAvailable"] - weights - int(RUNTIME_BYTES))
    serving = replace(serving, flags=[*sampling_flags(metadata), *serving.flags])
    program = own_server(FOLDER, job.scratch) if (FOLDER / layout.SERVER).exists() else None
    become(command(serving), program, **({"LLAMA_API_KEY": key} if key else {}))


def own_server(folder: Path, scratch: Path) -> Path:
    """Copies an engine's server, since no file of a result is executable. It looks for its libraries beside it."""
    copy = scratch / layout.SERVER
    copy.parent.mkdir()
    shutil.copyfile(folder / layout.SERVER, copy).chmod(0o755)
    (scratch / layout.LIBRARIES).symlink_to((folder / layout.LIBRARIES).absolute())
    return copy

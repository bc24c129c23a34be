"""The types that a matrix may get, and the bytes that all may take. As a step, it refuses a size that can't be met."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from weightsmith.base.errors import UserError, readable_size
from weightsmith.base.jsonfiles import Json
from weightsmith.base.step import Job
from weightsmith.model.gguf.cache import model_keys, tied_embedding
from weightsmith.model.gguf.drafting import DRAFT_FILE, DRAFT_ROLE
from weightsmith.model.gguf.header import USUAL_ALIGNMENT, TensorEntry, read_header
from weightsmith.model.gguf.names import MODEL_FILE, MXFP4_EXPERTS, MXFP4_EXPERTS_KEY
from weightsmith.model.gguf.server_memory import ServerMemory
from weightsmith.model.gguf.tensor_types import TYPE_NUMBERS, stored_bytes
from weightsmith.targets.gguf.auto.types import types_for
from weightsmith.targets.gguf.pack import header_bytes
from weightsmith.targets.gguf.tools import run_tool

# A line of llama-quantize's dry run for a tensor whose type it would change.
QUANTISED = re.compile(r"\[\s*\d+/\s*\d+\] (\S+) +- .* MiB -> ")


@dataclass(frozen=True)
class Room:
    matrices: dict[str, TensorEntry]
    size: int
    """For the matrices together."""
    held_twice: TensorEntry | None = None
    """A tied embedding, on a device whose CPU and GPU each hold it in the memory that they share."""
    keeps_mxfp4: bool = False
    """The experts lie on MXFP4's grid already, so any other type would round them a second time."""

    def costs_of(self, matrix: TensorEntry) -> dict[str, int]:
        """Returns what it takes of the room, in each type that it may get."""
        copies = 2 if matrix == self.held_twice else 1
        return {name: copies * _padded_bytes(matrix, TYPE_NUMBERS[name]) for name in self._types_of(matrix)}

    def _types_of(self, matrix: TensorEntry) -> list[str]:
        if self.keeps_mxfp4 and re.search(MXFP4_EXPERTS, matrix.name):
            return ["MXFP4"]
        return types_for(matrix.name, matrix.shape[-1]) or ["F16"]


def _padded_bytes(tensor: TensorEntry, kind: int) -> int:
    size = stored_bytes(tensor.shape, kind)
    return size + -size % USUAL_ALIGNMENT


def run(job: Job) -> None:
    """Refuses a size that can't be met, before anything is measured."""
    room_for(job)
    (job.output / "fits").touch()


def room_for(job: Job) -> Room:
    """Returns the room for the job's lossless GGUF, after asking llama-quantize which tensors it quantises at all."""
    lines: list[str] = []
    command = ["llama-quantize", "--dry-run", str(job.inputs / "artifact" / MODEL_FILE), "Q8_0"]
    run_tool(command, "Ask for gguf-q8_0 or gguf-bf16.", lines.append)
    names = {found[1] for line in lines if (found := QUANTISED.match(line))}
    draft_file = job.inputs / DRAFT_ROLE / DRAFT_FILE
    return measure_room(job.inputs / "artifact", job.params, names, draft_file if draft_file.exists() else None)


def measure_room(lossless: Path, params: Json, names: Collection[str], draft_file: Path | None = None) -> Room:
    """Returns the room for the tensors named. All else in the artifact's folder keeps its size, a projector too."""
    metadata, tensors = read_header(lossless / MODEL_FILE)
    matrices = {tensor.name: tensor for tensor in tensors if tensor.name in names}
    rest = header_bytes(lossless / MODEL_FILE)
    rest += sum(_padded_bytes(tensor, tensor.type) for tensor in tensors if tensor.name not in matrices)
    rest += sum(path.stat().st_size for path in lossless.iterdir() if path.name != MODEL_FILE)
    context = min(params["context"], model_keys(metadata)["context_length"])
    # A plain size has no context, and is for the files alone. A recurrent layer's state would count even then.
    cache = _bytes_beside(lossless, params, context, draft_file) if context else 0
    size = params["bytes"]
    held_twice = tied_embedding(tensors) if params.get("shares_memory") else None
    room = Room(matrices, size - cache - rest, held_twice, MXFP4_EXPERTS_KEY in metadata)
    least = rest + sum(min(room.costs_of(matrix).values()) for matrix in matrices.values())
    if size - cache < least:
        raise UserError(_too_small(size, cache, least))
    return room


def _bytes_beside(lossless: Path, params: Json, context: int, draft_file: Path | None) -> int:
    projectors = [path for path in lossless.glob("*.gguf") if path.name != MODEL_FILE]
    beside = ServerMemory.of_files(lossless / MODEL_FILE, projectors, params["draft"], draft_file)
    beside.sequence.refuse_unfit_cache(params["kv_cache"])
    return beside.bytes_for(params["batch"], context, params["kv_cache"], shares_memory=params["shares_memory"])


def _too_small(size: int, cache: int, least: int) -> str:
    # Rounded up, so that the size named is one that works.
    smallest = f"{math.ceil(least / 1e5) / 10}MB" if least >= 1e6 else f"{math.ceil(least / 1e3)}kB"
    if not cache:
        return f"No GGUF of this model fits in {readable_size(size)}. The smallest that can be met is --fit {smallest}."
    return (
        f"The device has {readable_size(size)} for a model, and the KV cache takes {readable_size(cache)} of that, "
        f"with llama.cpp's buffers and any draft. The smallest GGUF of this model takes {smallest}. Lower "
        "options.engine.context, or take a smaller model."
    )

"""The types that a matrix may get, and the bytes that all may take. As a step, it refuses a size that can't be met."""

import math
from dataclasses import dataclass
from pathlib import Path

from weightsmith.base.errors import UserError, readable_size
from weightsmith.base.jsonfiles import Json
from weightsmith.base.step import Job
from weightsmith.model.gguf.cache import SequenceMemory, model_keys, tied_embedding
from weightsmith.model.gguf.header import USUAL_ALIGNMENT, TensorEntry, read_header
from weightsmith.model.gguf.names import MODEL_FILE
from weightsmith.model.gguf.tensor_types import TYPE_LAYOUTS, stored_bytes

TYPE_NUMBERS = {layout.name: number for number, layout in TYPE_LAYOUTS.items()}
# From the narrowest. Below these, a model of a few billion parameters stops making sense.
TYPES = (
    *("IQ2_XS", "IQ2_S", "Q2_K", "IQ3_XXS", "IQ3_S", "Q3_K", "IQ4_XS", "IQ4_NL", "Q4_0", "Q4_K", "Q4_1"),
    *("Q5_0", "Q5_K", "Q5_1", "Q6_K", "Q8_0"),
)
# A rare token's row never shows in the calibration text, so the measurement can't see these ruin it.
NO_EMBEDDING_TYPES = ("IQ2_XS", "IQ2_S", "IQ3_XXS")
EMBEDDING = "token_embd.weight"
# For the keys that llama-quantize adds.
HEADER_GROWTH = 512


@dataclass(frozen=True)
class Room:
    matrices: dict[str, TensorEntry]
    size: int
    """For the matrices together."""
    held_twice: TensorEntry | None = None
    """A tied embedding, on a device whose CPU and GPU each hold it in the memory that they share."""

    def costs_of(self, matrix: TensorEntry) -> dict[str, int]:
        """What it takes of the room, in each type."""
        copies = 2 if matrix == self.held_twice else 1
        return {name: copies * size for name, size in sizes_of(matrix).items()}


def sizes_of(matrix: TensorEntry) -> dict[str, int]:
    """The bytes that it takes in each type that can hold its rows."""
    types = [name for name in TYPES if matrix.shape[1] % TYPE_LAYOUTS[TYPE_NUMBERS[name]].block_values == 0]
    types = [name for name in types if matrix.name != EMBEDDING or name not in NO_EMBEDDING_TYPES]
    sizes = {name: stored_bytes(matrix.shape, TYPE_NUMBERS[name]) for name in types or ["F16"]}
    return {name: size + -size % USUAL_ALIGNMENT for name, size in sizes.items()}


def measure_room(lossless: Path, params: Json) -> Room:
    """Takes the artifact's folder, where a projector counts too."""
    metadata, tensors = read_header(lossless / MODEL_FILE)
    matrices = {tensor.name: tensor for tensor in tensors if len(tensor.shape) == 2}
    rest = sum(path.stat().st_size for path in lossless.iterdir()) + HEADER_GROWTH
    rest -= sum(stored_bytes(matrix.shape, matrix.type) for matrix in matrices.values())
    context = min(params["context"], model_keys(metadata)["context_length"])
    size, cache = params["bytes"], params.get("batch", 1) * SequenceMemory.of(metadata).bytes_for(context)
    room = Room(matrices, size - cache - rest, tied_embedding(tensors) if params.get("shares_memory") else None)
    least = rest + sum(min(room.costs_of(matrix).values()) for matrix in matrices.values())
    if size - cache < least:
        raise UserError(_too_small(size, cache, least))
    return room


def _too_small(size: int, cache: int, least: int) -> str:
    # Rounded up, so that the size named is one that works.
    smallest = f"{math.ceil(least / 1e5) / 10}MB" if least >= 1e6 else f"{math.ceil(least / 1e3)}kB"
    if not cache:
        return f"No GGUF of this model fits in {readable_size(size)}. The smallest that can be met is --fit {smallest}."
    return (
        f"The device has {readable_size(size)} for a model, and the KV cache takes {readable_size(cache)} of that. The "
        f"smallest GGUF of this model takes {smallest}. Lower options.engine.context, or take a smaller model."
    )


def run(job: Job) -> None:
    measure_room(job.inputs / "artifact", job.params)
    (job.output / "fits").touch()

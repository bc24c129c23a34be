"""A model's weights as far as they decide an artifact's size, for `inspect` to predict that."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from weightsmith.model.names import Shape

# tokenizer.json or a GGUF's vocabulary, with the merges.
BYTES_A_TOKEN = 40
VISION_NAMES = ("vision", "visual", "vpm.", "resampler.", "projector", "connector")


@dataclass(frozen=True)
class Weights:
    layers: dict[int, int]
    """The number of weights in the layers' matrices, by the length of their rows."""
    experts: int
    """How many of those belong to the routed experts of a mixture."""
    table: int
    """Of the embedding, and again of the head unless that is tied to it."""
    width: int
    tied: bool
    other_bytes: int
    """What no target makes smaller: vectors, the vision part and the tokenizer."""

    def bytes_at(self, layer_bits: float, table_bits: float, *, unties: bool = False) -> float:
        """Returns the size at so many bits a weight. A format that `unties` stores a tied embedding twice."""
        tables = self.table * (1 if self.tied and not unties else 2)
        return (sum(self.layers.values()) * layer_bits + tables * table_bits) / 8 + self.other_bytes


def weights_of(shapes: Mapping[str, Shape], vocabulary: int) -> Weights:
    """Sorts a model's tensors by their shapes into layers, embeddings and the rest."""
    layers: dict[int, int] = {}
    tables, experts, other_bytes = [], 0, vocabulary * BYTES_A_TOKEN
    for name, shape in shapes.items():
        if len(shape) < 2 or any(part in name for part in VISION_NAMES):
            other_bytes += 2 * math.prod(shape)
        elif shape[0] == vocabulary and "layer" not in name:
            tables.append(shape)
        else:
            layers[shape[-1]] = layers.get(shape[-1], 0) + math.prod(shape)
            if ".experts." in name:
                experts += math.prod(shape)
    table = tables[0] if tables else (0, 0)
    return Weights(layers, experts, math.prod(table), table[-1], len(tables) < 2, other_bytes)

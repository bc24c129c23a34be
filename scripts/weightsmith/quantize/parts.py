"""A plan's matrices, cut into the parts that are rounded at once, and where each part lies in the model's products."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from weightsmith.model.quantized import part_name
from weightsmith.model.tensor_map import Piece, TensorMap, by_expert, piece_tensor
from weightsmith.model.tensors import Array, Tensor, widened
from weightsmith.running.products import Weight

ROWS_COMPARED = 3


@dataclass(frozen=True)
class Part:
    """Rows of an artifact's tensor that come from one matrix of the checkpoint, laid out as the artifact has them."""

    tensor: str
    stored_as: str
    piece: Piece
    expert: int | None
    matrix: Tensor

    @property
    def columns(self) -> Array:
        """Returns which input each column reads. A transposed expert's columns are counted through the whole stack."""
        columns: Array = np.array(self.piece.columns) % len(self.piece.columns)
        return columns

    @property
    def label(self) -> str:
        """Returns its name for a user, who knows the checkpoint's."""
        return self.piece.source if self.expert is None else f"expert {self.expert} of {self.piece.source}"


class Parts:
    """All parts of the tensors in a map, in its order."""

    def __init__(self, tensor_map: TensorMap, tensors: Mapping[str, Tensor]) -> None:
        self._tensors = tensors
        self._by_source: dict[tuple[str, int | None], list[Part]] = {}
        self.all: list[Part] = []
        for name, mapped in tensor_map.items():
            pieces = [each for piece in mapped.pieces for each in by_expert(piece, tensors)]
            for number, (expert, piece) in enumerate(pieces):
                stored_as = part_name(name, number) if len(pieces) > 1 else name
                self.all.append(Part(name, stored_as, piece, expert, piece_tensor(piece, tensors)))
                self._by_source.setdefault((piece.source, expert), []).append(self.all[-1])

    def in_product(self, weight: Weight, rows: Any) -> Iterator[tuple[Part, Array]]:
        """Yields each part that lies in a weight's `rows`, which are [outputs, inputs], with the outputs that it gives.

        A part does not where the runtime multiplies from the other side, as llama.cpp does with DeepSeek's latent keys.
        """
        for matrix in weight.matrices:
            for part in self._by_source.get((matrix.name, matrix.expert), ()):
                height = self._tensors[matrix.name].shape[-1 if part.piece.transposed else -2]
                outputs = np.array(part.piece.rows) % height - matrix.offset + (matrix.outputs.start or 0)
                if _lies_at(part, outputs, rows):
                    yield part, outputs


def _lies_at(part: Part, outputs: Array, rows: Any) -> bool:
    """Compares some values too, since transformers may have reordered them, and a square matrix fits both ways."""
    if len(part.piece.columns) != rows.shape[1] or outputs.min() < 0 or outputs.max() >= rows.shape[0]:
        return False
    for place in np.linspace(0, len(outputs) - 1, ROWS_COMPARED + 2).astype(int)[1:-1].tolist():
        own = torch.from_numpy(widened(part.matrix.read(place, place + 1))[0])
        found = rows[int(outputs[place])].cpu().float()[torch.from_numpy(part.columns)] * part.piece.scale
        if not torch.allclose(own, found, rtol=1e-5, atol=0):
            return False
    return True

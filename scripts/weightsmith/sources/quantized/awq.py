"""AWQ in its GEMM layout: 4-bit codes and zeros, both packed along the outputs in a shuffled order."""

from functools import partial

import numpy as np

from weightsmith.model.fields import Fields
from weightsmith.model.tensors import Array, Tensor
from weightsmith.sources.quantized import codes
from weightsmith.sources.quantized.codes import Module, held, require_fit

# Where in its word each of eight neighbouring outputs lies.
SHIFTS = 4 * np.array([0, 4, 1, 5, 2, 6, 3, 7])


def dequantize(tensors: dict[str, Tensor], settings: Fields) -> None:
    """Replaces the parts of each AWQ matrix in `tensors` by a lazy float weight."""
    for module in codes.modules_with("qweight", tensors):
        tensors[f"{module.name}.weight"] = _weight(module)


def _weight(module: Module) -> Tensor:
    packed, zeros, scales = module.take_words("qweight"), module.take_words("qzeros"), module.take("scales")
    (groups, outputs), inputs = scales.shape, packed.shape[0]
    require_fit(packed, packed.shape[1] * len(SHIFTS) == outputs and inputs % groups == 0)
    require_fit(zeros, zeros.shape == (groups, packed.shape[1]))
    return codes.scaled(
        packed,
        (outputs, inputs),
        partial(_rows, packed),
        partial(_rows, zeros),
        lambda start, stop: held(scales)[:, start:stop].T,
        codes.even_groups(inputs, inputs // groups),
    )


def _rows(packed: Tensor, start: int, stop: int) -> Array:
    words, places = np.divmod(np.arange(start, stop), len(SHIFTS))
    rows: Array = (held(packed)[:, words] >> SHIFTS[places]).T & 0xF
    return rows

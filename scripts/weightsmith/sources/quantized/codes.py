"""What the integer methods share: codes packed into words, and a scale for each group of a row's weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from weightsmith.base.errors import UserError
from weightsmith.model.names import Shape
from weightsmith.model.tensors import F32, Array, Tensor

WORD_BITS = 32
# The MX formats store a scale as its exponent, as float32 does.
EXPONENT_BIAS = 127
Rows = Callable[[int, int], Array]


@dataclass(frozen=True)
class Module:
    """One quantised matrix. Its parts are taken out of `tensors` as they are used."""

    name: str
    tensors: dict[str, Tensor]

    def has(self, part: str) -> bool:
        """Returns whether a part such as `scales` is there, and not yet taken."""
        return f"{self.name}.{part}" in self.tensors

    def take(self, part: str, dimensions: int = 2) -> Tensor:
        """Removes a part from the tensors and returns it. Refuses one that is missing, empty or of another rank."""
        if not self.has(part):
            raise UserError(f"{self.name}.{part} is missing from the quantised weights. Download the model again.")
        tensor = self.tensors.pop(f"{self.name}.{part}")
        require_fit(tensor, len(tensor.shape) == dimensions and tensor.size > 0)
        return tensor

    def take_words(self, part: str) -> Tensor:
        """Takes a part that holds codes packed into 32-bit words."""
        tensor = self.take(part)
        require_fit(tensor, tensor.dtype in (np.int32, np.uint32))
        return tensor


def modules_with(part: str, tensors: dict[str, Tensor]) -> list[Module]:
    """Returns the modules that have a tensor with this last name."""
    return [Module(name.removesuffix(f".{part}"), tensors) for name in tensors if name.endswith(f".{part}")]


def require_fit(tensor: Tensor, fits: bool) -> None:
    """Refuses a part of a quantised matrix, by its origin, type and shape, unless it `fits`."""
    if not fits:
        raise UserError(
            f"{tensor.origin} ({tensor.dtype}, {list(tensor.shape)}) does not fit the rest of its quantised matrix "
            "or the settings in config.json. Download the model again, or use the float model that it was made from."
        )


def unpacked(words: Array, bits: int) -> Array:
    """Returns the codes in rows of words.

    Each row is one stream of codes, lowest bits first. A code may span two words.
    """
    data = np.ascontiguousarray(words).view(np.uint8)
    if bits == 8:
        return data
    if bits == 4:
        return np.stack([data & 0xF, data >> 4], axis=2).reshape(len(data), -1)
    stream = np.unpackbits(data, axis=1, bitorder="little")
    count = stream.shape[1] // bits
    return np.packbits(stream[:, : count * bits].reshape(len(data), count, bits), axis=2, bitorder="little")[..., 0]


@lru_cache(maxsize=8)
def held(tensor: Tensor) -> Array:
    """Reads a part that is stored by columns whole, and keeps it a while. Packed, it is a fraction of its matrix."""
    return tensor.whole()


def as_factors(exponents: Tensor) -> Tensor:
    """Returns the scales that an MX format's exponents stand for, in float32."""

    def read(start: int, stop: int) -> Array:
        values: Array = np.exp2(exponents.read(start, stop).astype(F32) - EXPONENT_BIAS)
        return values

    return replace(exponents, dtype=F32, read=read)


def even_groups(columns: int, size: int) -> Callable[[], Array]:
    """Returns a function that gives each column's group, where each group is `size` neighbours."""
    return lambda: np.arange(columns) // size


def scaled(
    stored: Tensor, shape: Shape, codes: Rows, zeros: Rows | None, scales: Rows, groups: Callable[[], Array]
) -> Tensor:
    """Returns the lazy weight (code - zero) * scale. `groups` gives the group of each column."""

    def read(start: int, stop: int) -> Array:
        of_columns = groups()
        values = codes(start, stop)[:, : shape[1]].astype(F32)
        if zeros:
            values -= zeros(start, stop).astype(F32)[:, of_columns]
        values *= scales(start, stop).astype(F32)[:, of_columns]
        return values

    return replace(stored, shape=shape, dtype=F32, read=read)


def listed_groups(indices: Tensor, count: int) -> Callable[[], Array]:
    """Returns a function that gives each column's group, where they were quantised in another order."""
    require_fit(indices, indices.dtype.kind in "iu")

    def groups() -> Array:
        values = held(indices)
        require_fit(indices, 0 <= values.min() <= values.max() < count)
        return values

    return groups

"""Symmetric 4-bit groups, for the formats that keep codes and scales as separate tensors of a safetensors file."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from weightsmith.base.step import Progress
from weightsmith.model.quantized import PARTS, Rounded
from weightsmith.model.safetensors_file import write_safetensors
from weightsmith.model.tensors import Array, DType, Tensor, mapped_blocks, raw
from weightsmith.quantize.plain import round_groups


def in_groups(tensor: Tensor, group: int, scale_type: DType, threads: int) -> Callable[[], Rounded]:
    """Returns a function that rounds the matrix. Only the last one is held, for its scales to follow its codes."""
    return partial(_rounded, tensor, group, scale_type, threads)


@lru_cache(maxsize=1)
def _rounded(tensor: Tensor, group: int, scale_type: DType, threads: int) -> Rounded:
    work = partial(round_groups, size=group, bits=4, dtype=scale_type, zero_points=False)
    blocks = list(mapped_blocks(tensor, work, threads))
    return Rounded(*(np.concatenate([getattr(block, part) for block in blocks]) for part in PARTS))


def write_in_order(path: Path, tensors: Mapping[str, Tensor], progress: Progress, framework: str = "pt") -> None:
    """Writes a safetensors file one block after another, since threads would each round the same matrix."""

    def blocks(tensor: Tensor) -> Iterator[Array]:
        yield from (raw(tensor.read(*span)) for span in tensor.spans())
        progress.advance()

    write_safetensors(path, tensors, blocks, framework=framework)

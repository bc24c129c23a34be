"""Puts the codes that a source's matrices already have into a GGUF, in each type that holds them."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from weightsmith.model.gguf.file import FLOAT_TYPES, StoredTensor, read_gguf
from weightsmith.model.gguf.grids import ALL_GRIDS
from weightsmith.model.tensor_map import as_matrix
from weightsmith.model.tensors import F16, Array, Tensor, encoded_blocks
from weightsmith.quantize.kept import held_codes, lies_on
from weightsmith.targets.gguf.blocks import pack_rows

SIGN_BIT = 0x80
EMBEDDING_AND_HEAD = ("token_embd.weight", "output.weight")


def float_matrices(path: Path) -> dict[str, Tensor]:
    """Returns a lossless file's matrices and stacks of them."""
    tensors = read_gguf(path).tensors
    return {name: each.decoded() for name, each in tensors.items() if each.type in FLOAT_TYPES and each.shape[1:]}


def holds(type_name: str, tensor: Tensor, threads: int) -> bool:
    """Returns whether one of ggml's types is a quantised one that holds all of a tensor's values."""
    return type_name in ALL_GRIDS and lies_on(as_matrix(tensor), ALL_GRIDS[type_name], threads)


def kept_types(tensors: Mapping[str, Tensor], main_type: str, threads: int) -> dict[str, str]:
    """Gives the file's main type to each tensor that it holds."""
    return {name: main_type for name, tensor in tensors.items() if holds(main_type, tensor, threads)}


def with_kept_types(
    usual: Mapping[str, str], kept: Mapping[str, str], tensors: Mapping[str, Tensor], threads: int
) -> dict[str, str]:
    """Returns llama-quantize's types, changed so that a source that was once quantised loses no more.

    A wider type for a tensor that the main one holds would be larger, and still round it again. And where most of the
    layers are kept, nearly all that is lost would be lost in an embedding and a head that the source has in floats.
    """
    rounded = {name: tensor.size for name, tensor in tensors.items() if usual[name] in ALL_GRIDS}
    types = dict(usual) | {name: kept[name] for name in rounded if name in kept}
    ends = [name for name in EMBEDDING_AND_HEAD if rounded.pop(name, None) and name not in kept]
    if 2 * sum(size for name, size in rounded.items() if name in kept) > sum(rounded.values()):
        types |= {name: "Q8_0" for name in ends if not holds(usual[name], tensors[name], threads)}
    return types


def kept_blocks(tensor: Tensor, type_name: str, threads: int) -> Iterator[Array]:
    """Yields the bytes of a tensor that the type `holds`."""
    return encoded_blocks(as_matrix(tensor), partial(_packed, type_name), threads)


def _packed(type_name: str, rows: Array) -> Array:
    rounded = held_codes(rows, ALL_GRIDS[type_name])
    if type_name != "Q8_0":
        return pack_rows(rounded, type_name)
    scales = rounded.scales.astype(F16).reshape(-1, 1).view(np.uint8)
    return np.concatenate([scales, rounded.codes.reshape(len(scales), -1) ^ SIGN_BIT], axis=1)


def overwrite(place: StoredTensor, tensor: Tensor, threads: int) -> None:
    """Puts a tensor's own codes where somebody else's program has rounded it to a type that `holds` it."""
    with place.path.open("r+b") as file:
        file.seek(place.offset)
        for block in kept_blocks(tensor, place.type.name, threads):
            file.write(block.data)

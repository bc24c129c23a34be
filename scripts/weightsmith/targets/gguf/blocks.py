"""Packs codes and scales into ggml's blocks, for each type in `GRIDS`.

Each layout below lists a block's fields in the order of its struct in ggml-common.h.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from weightsmith.model.gguf.codebooks import codebook
from weightsmith.model.gguf.grids import GRIDS
from weightsmith.model.grid import Grid
from weightsmith.model.quantized import Rounded
from weightsmith.model.tensors import F16, F32, Array


@dataclass(frozen=True)
class _Blocks:
    """Every array holds bytes, with one row for each block."""

    grid: Grid
    codes: Array
    d: Array
    dmin: Array
    """The block's two float16 numbers. Where a block is a single group, they are its scale and its minimum."""
    scales: Array
    minimums: Array
    """For each group, the place of its multiple among the grid's."""


def pack_rows(rounded: Rounded, type_name: str) -> Array:
    """Returns the bytes of each row in one of ggml's types. Raises `ValueError` for values that it can't hold."""
    fields = LAYOUTS[type_name](_blocks(rounded, GRIDS[type_name]))
    return np.concatenate(fields, axis=1).reshape(len(rounded.codes), -1)


def _blocks(rounded: Rounded, grid: Grid) -> _Blocks:
    codes = rounded.codes.reshape(-1, grid.block or grid.group)
    if codes.max() >= (len(grid.levels) or 2**grid.bits):
        raise ValueError(f"The code {codes.max()} is not on the grid.")
    scales, offsets = (each.reshape(len(codes), -1) for each in (rounded.scales, rounded.offsets))
    none = np.empty((len(codes), 0), np.uint8)
    has_minimum = grid.offset == "minimum"
    if not grid.block:
        return _Blocks(grid, codes, _float16(scales), _float16(offsets) if has_minimum else none, none, none)
    if rounded.blocks is None:
        raise ValueError("The codes have no block scales.")
    d, dmin = np.hsplit(rounded.blocks.reshape(-1, 2).astype(F32), 2)
    minimums = _places(-offsets, dmin, grid) if has_minimum else none
    return _Blocks(grid, codes, _float16(d), _float16(dmin), _places(scales, d, grid), minimums)


def _float16(numbers: Array) -> Array:
    narrow = np.ascontiguousarray(numbers, F16)
    if not np.array_equal(narrow, numbers):
        raise ValueError("A scale or minimum is no float16 number.")
    return narrow.view(np.uint8)


def _places(products: Array, factors: Array, grid: Grid) -> Array:
    """Returns which of the grid's multiples gives each product. float32 holds all such products exactly."""
    multiples = np.array(grid.multiples, F32)
    ratios = products / np.where(factors == 0, 1, factors)
    places = np.searchsorted(multiples[:-1], ratios)
    if not np.array_equal(factors * multiples[places], products):
        raise ValueError("A group's scale or minimum is none of the multiples of its block's.")
    return places.astype(np.uint8)


def _low_bits(values: Array, bits: int, *, apart: int) -> Array:
    """Packs the lowest `bits` of each value. Those that share a byte lie `apart` in a row, the first one lowest."""
    runs = values.astype(np.uint8).reshape(len(values), -1, 8 // bits, apart) & (2**bits - 1)
    packed: Array = runs[:, :, 0].copy()
    for number in range(1, 8 // bits):
        packed |= runs[:, :, number] << (number * bits)
    return packed.reshape(len(values), -1)


def _one_group(blocks: _Blocks) -> list[Array]:
    """Q4_0, Q4_1, Q5_0, Q5_1 and IQ4_NL. Only some have a minimum, and only some a fifth bit."""
    fifth_bits = [_low_bits(blocks.codes >> 4, 1, apart=1)] if blocks.grid.bits == 5 else []
    return [blocks.d, blocks.dmin, *fifth_bits, _low_bits(blocks.codes, 4, apart=16)]


def _q2_k(blocks: _Blocks) -> list[Array]:
    return [blocks.scales | blocks.minimums << 4, _low_bits(blocks.codes, 2, apart=32), blocks.d, blocks.dmin]


def _q3_k(blocks: _Blocks) -> list[Array]:
    codes = [_low_bits(blocks.codes >> 2, 1, apart=32), _low_bits(blocks.codes, 2, apart=32)]
    scales = [_low_bits(blocks.scales, 4, apart=8), _low_bits(blocks.scales >> 4, 2, apart=4)]
    return [*codes, *scales, blocks.d]


def _q4_k_or_q5_k(blocks: _Blocks) -> list[Array]:
    """The first four groups' numbers of 6 bits have a byte each, whose spare bits hold the top of the last four's."""
    (first_scales, last_scales), (first_minimums, last_minimums) = (
        np.hsplit(each, 2) for each in (blocks.scales, blocks.minimums)
    )
    numbers = [
        first_scales | (last_scales >> 4) << 6,
        first_minimums | (last_minimums >> 4) << 6,
        (last_scales & 15) | last_minimums << 4,
    ]
    fifth_bits = [_low_bits(blocks.codes >> 4, 1, apart=32)] if blocks.grid.bits == 5 else []
    return [blocks.d, blocks.dmin, *numbers, *fifth_bits, _low_bits(blocks.codes, 4, apart=32)]


def _q6_k(blocks: _Blocks) -> list[Array]:
    signed_scales = np.array(blocks.grid.multiples, np.int8)[blocks.scales].view(np.uint8)
    return [_low_bits(blocks.codes, 4, apart=64), _low_bits(blocks.codes >> 4, 2, apart=32), signed_scales, blocks.d]


def _iq4_xs(blocks: _Blocks) -> list[Array]:
    scales = [_low_bits(blocks.scales >> 4, 2, apart=1), _low_bits(blocks.scales, 4, apart=1)]
    return [blocks.d, *scales, _low_bits(blocks.codes, 4, apart=16)]


def _iq3_s(blocks: _Blocks) -> list[Array]:
    entries = _entries(blocks)
    ninth_bits = _low_bits(entries >> 8, 1, apart=1)
    return [blocks.d, entries.astype(np.uint8), ninth_bits, _signs(blocks), _low_bits(blocks.scales, 4, apart=1)]


def _iq3_xxs(blocks: _Blocks) -> list[Array]:
    return [blocks.d, _entries(blocks).astype(np.uint8), _signs_with_scales(blocks).view(np.uint8)]


def _iq2_s(blocks: _Blocks) -> list[Array]:
    entries = _entries(blocks)
    top_bits = _low_bits(entries >> 8, 2, apart=1)
    return [blocks.d, entries.astype(np.uint8), _signs(blocks), top_bits, _low_bits(blocks.scales, 4, apart=1)]


def _iq2_xs(blocks: _Blocks) -> list[Array]:
    entries_with_signs = _entries(blocks) | _signs(blocks).astype(np.uint16) << 9
    return [blocks.d, entries_with_signs.view(np.uint8), _low_bits(blocks.scales, 4, apart=1)]


def _iq2_xxs(blocks: _Blocks) -> list[Array]:
    """Each group has a word of four entries, and then its word of signs."""
    words = np.stack([_entries(blocks).astype(np.uint8).view(np.uint32), _signs_with_scales(blocks)], axis=2)
    return [blocks.d, words.reshape(len(words), -1).view(np.uint8)]


def _entries(blocks: _Blocks) -> Array:
    """Returns the number of the codebook's entry for each run of 4 or 8 weights."""
    keys_of_codes, entries_by_key = _lookup(blocks.grid.codebook)
    runs = blocks.codes.reshape(len(blocks.codes), -1, len(keys_of_codes))
    entries: Array = entries_by_key[sum(keys[runs[..., place]] for place, keys in enumerate(keys_of_codes))]
    if entries.min() < 0:
        raise ValueError(f"A run of magnitudes is not in the codebook of {blocks.grid.codebook}.")
    return entries.astype(np.uint16)


@cache
def _lookup(type_name: str) -> tuple[Array, Array]:
    """Reads a run's magnitudes as the digits of a key.

    Returns what each code adds to that key at each place in a run, and each key's entry, or -1 where there is none.
    """
    entries, magnitudes = codebook(type_name).magnitudes, np.abs(GRIDS[type_name].levels)
    digits = np.unique(magnitudes)
    place_values = len(digits) ** np.arange(entries.shape[1])
    entries_by_key = np.full(len(digits) ** entries.shape[1], -1, np.int16)
    entries_by_key[np.searchsorted(digits, entries) @ place_values] = np.arange(len(entries))
    return np.outer(place_values, np.searchsorted(digits, magnitudes)).astype(np.uint16), entries_by_key


def _signs(blocks: _Blocks) -> Array:
    """Returns a byte for each 8 weights, in which a set bit is a minus. Where the eighth is implied, it has 7 bits."""
    signs: Array = np.packbits(blocks.codes < len(blocks.grid.levels) // 2, axis=1, bitorder="little")
    if not codebook(blocks.grid.codebook).has_even_signs:
        return signs
    if (np.bitwise_count(signs) & 1).any():
        raise ValueError(f"{blocks.grid.codebook} needs an even number of minus signs in each 8 weights.")
    return signs & 127


def _signs_with_scales(blocks: _Blocks) -> Array:
    """Returns a 32-bit word for each group: four times seven signs, and its scale on top."""
    signs = _signs(blocks).reshape(*blocks.scales.shape, 4).astype(np.uint32)
    words: Array = blocks.scales.astype(np.uint32) << 28
    for number in range(4):
        words |= signs[..., number] << (7 * number)
    return words


LAYOUTS: dict[str, Callable[[_Blocks], list[Array]]] = {
    **dict.fromkeys(("Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL"), _one_group),
    "Q2_K": _q2_k,
    "Q3_K": _q3_k,
    "Q4_K": _q4_k_or_q5_k,
    "Q5_K": _q4_k_or_q5_k,
    "Q6_K": _q6_k,
    "IQ4_XS": _iq4_xs,
    "IQ3_S": _iq3_s,
    "IQ3_XXS": _iq3_xxs,
    "IQ2_S": _iq2_s,
    "IQ2_XS": _iq2_xs,
    "IQ2_XXS": _iq2_xxs,
}

"""A codec for each grid: which scales are tried for a group, and the compiled search for its codes (search.c)."""

import ctypes
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from weightsmith.model.gguf.codebooks import codebook
from weightsmith.model.grid import Grid
from weightsmith.model.quantized import SMALLEST_SCALES, Rounded
from weightsmith.model.tensors import F16, F32, Array

KERNEL = "kernel"
"""The role of the folder with the compiled search."""
NARROWEST_LANES = 4
OFFSET_KINDS = ("fixed", "zero_point", "minimum")
# How far a codebook's largest magnitude may reach, as shares of a group's largest weight. By the bits of a code.
CODEBOOK_REACHES = {3: np.linspace(0.65, 1.15, 5), 4: np.linspace(0.8, 1.35, 6)}
# How many steps may be cut off each end of a group's range, on a grid that can be shifted.
CUTS = np.linspace(-0.3, 0.8, 6)


@dataclass(frozen=True)
class Feedback:
    """A Hessian as GPTQ uses it. An error e costs the sum over i of `importance[i] * (shares[i] @ e) ** 2`."""

    order: Array
    """The inputs in the order of rounding, which is that of the other two. Each group stays together."""
    shares: Array
    """Lower triangular, with ones on the diagonal: how much of each earlier input's error an input takes over."""
    importance: Array
    """What an input's error costs, once the later ones have made up for it as far as they can."""


class _Codec(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int32) for name in ("group", "offset_kind", "level_count", "candidate_count")),
        *((name, ctypes.c_int32) for name in ("entry_count", "entry_length", "half_count", "has_even_signs")),
        *((name, ctypes.c_float) for name in ("lowest", "highest")),
        *((name, ctypes.c_float) for name in ("spare_range", "smallest_normal", "smallest", "largest")),
        *((name, ctypes.c_float) for name in ("first_multiple", "multiple_step", "multiple_count")),
        *((name, ctypes.c_void_p) for name in ("levels", "candidates", "halves", "entries")),
    )


@cache
def _library(kernel: Path, lanes: int) -> ctypes.CDLL:
    return ctypes.CDLL(str(kernel / f"search-{lanes}.so"))


def widest_lanes(kernel: Path) -> int:
    """Returns how many rows this processor rounds at once."""
    return int(_library(kernel.resolve(), NARROWEST_LANES).widest_lanes())


@cache
def _compiled(kernel: Path, lanes: int) -> Any:
    function = _library(kernel, lanes).round_rows
    arrays = [np.ctypeslib.ndpointer(F32, flags="C_CONTIGUOUS")] * 8
    function.argtypes, function.restype = (ctypes.POINTER(_Codec), ctypes.c_int64, ctypes.c_int64, *arrays), None
    return function


class Codec:
    """Rounds rows onto one grid. It can be used by many threads at once."""

    def __init__(self, grid: Grid, kernel: Path, lanes: int | None = None) -> None:
        self._lanes = lanes or widest_lanes(kernel)
        self.grid, self._round_rows = grid, _compiled(kernel.resolve(), self._lanes)
        self._zero = grid.zero if grid.offset == "fixed" else 0
        self._steps = np.array(grid.levels or np.arange(2**grid.bits) - self._zero, F32)
        # Held here, since the structure has only their addresses.
        self._tables: dict[str, Array] = {"levels": self._steps, "candidates": np.array(_candidates(grid), F32)}
        numbers = ml_dtypes.finfo(grid.scale_type)  # type: ignore[no-untyped-call]
        self._fields = fields = _Codec(
            group=grid.group,
            offset_kind=OFFSET_KINDS.index(grid.offset),
            level_count=len(grid.levels),
            candidate_count=len(self._tables["candidates"]),
            lowest=self._steps[0],
            highest=self._steps[-1],
            spare_range=2.0 ** (np.finfo(F32).nmant - numbers.nmant),
            smallest_normal=float(numbers.smallest_normal),
            smallest=SMALLEST_SCALES[np.dtype(grid.scale_type)],
            largest=float(numbers.max),
        )
        if grid.block:
            fields.first_multiple, fields.multiple_count = grid.multiples[0], len(grid.multiples)
            fields.multiple_step = grid.multiples[1] - grid.multiples[0]
        if grid.codebook:
            book = codebook(grid.codebook)
            fields.entry_count, fields.entry_length = book.magnitudes.shape
            all_halves = book.magnitudes.reshape(2 * fields.entry_count, -1)
            halves, entries = np.unique(all_halves, return_inverse=True, axis=0)
            fields.half_count, fields.has_even_signs = len(halves), book.has_even_signs
            self._tables |= {"halves": halves.astype(F32), "entries": entries.astype(np.int32)}
        for name, table in self._tables.items():
            setattr(fields, name, table.ctypes.data)

    def round(self, rows: Array, feedback: Feedback | None) -> Rounded:
        """Returns the codes for float32 rows, each on its own. Without feedback, each group is on its own too."""
        (count, width), grid = rows.shape, self.grid
        if feedback is None:
            return self._round_plainly(rows)
        groups = feedback.order[:: grid.group] // grid.group
        blocks = self._block_scales(rows) if grid.block else None
        of_groups = np.zeros((count, len(groups), 2), F32)
        if blocks is not None:
            of_groups[:] = blocks[:, groups * grid.group // grid.block]
        weights = _in_strips(rows[:, feedback.order], self._lanes)
        errors, steps = np.empty((2, *weights.shape), F32)
        scales, offsets = np.empty((2, len(weights), len(groups), self._lanes), F32)
        given = (feedback.shares, feedback.importance, weights, _in_strips(of_groups, self._lanes))
        self._round_rows(self._fields, len(weights), width, *given, errors, steps, scales, offsets)
        steps = _in_rows(steps, count, feedback.order)
        scales, offsets = _in_rows(scales, count, groups), _in_rows(offsets, count, groups)
        if grid.offset == "zero_point":
            offsets = np.rint(np.abs(offsets) / scales)
        elif grid.offset == "fixed":
            offsets = np.full_like(scales, self._zero)
        codes = np.searchsorted(self._steps, steps) if grid.levels else steps + self._zero
        return Rounded(codes.astype(np.uint8), scales, offsets, blocks)

    def _round_plainly(self, rows: Array) -> Rounded:
        """Takes each block as a row, so that a wide matrix needs no wide identity."""
        unit = self.grid.block or self.grid.group
        alone = Feedback(np.arange(unit), np.eye(unit, dtype=F32), np.ones(unit, F32))
        found = self.round(rows.reshape(-1, unit), alone)
        blocks = None if found.blocks is None else found.blocks.reshape(len(rows), -1, 2)
        codes, scales, offsets = (each.reshape(len(rows), -1) for each in (found.codes, found.scales, found.offsets))
        return Rounded(codes, scales, offsets, blocks)

    def _block_scales(self, rows: Array) -> Array:
        """Returns each block's `d` and `dmin`, such that the largest multiple spans its widest group."""
        grid = self.grid
        groups = rows.reshape(len(rows), -1, grid.block // grid.group, grid.group)
        below, above = np.maximum(-groups.min(axis=3), 0), groups.max(axis=3)
        if grid.offset == "minimum":
            wanted = ((above + below) / self._steps[-1], below)
        else:
            wanted = (np.maximum(above, below) / -self._steps[0], np.zeros_like(below))
        sizes = np.stack(wanted, axis=-1).max(axis=2) / F32.type(grid.multiples[-1])
        # Rounded up, since float16 is coarse near zero, and a scale that is too small clips.
        stored = sizes.astype(F16)
        blocks: Array = np.where(stored < sizes, np.nextafter(stored, F16.type(np.inf)), stored).astype(F32)
        return blocks


def _candidates(grid: Grid) -> list[tuple[float, float]]:
    """Returns them as search.c takes them. Without a codebook their number is a multiple of four."""
    codes = 2**grid.bits
    if grid.codebook:
        return [(reach, 0) for reach in CODEBOOK_REACHES[grid.bits]]
    if grid.offset != "fixed":
        return [(below / codes, above / codes) for below in CUTS for above in CUTS]
    # Clipping a group's extremes often pays, and less so with more codes.
    spread, signs = 0.7 * (codes - 1) ** -0.8, (1, -1) if grid.signed_scales else (0,)
    return [(reach, sign) for reach in np.linspace(1 - 3 * spread, 1 + spread, 16 // len(signs)) for sign in signs]


def _in_strips(rows: Array, lanes: int) -> Array:
    """Returns [strips, values of a row, lanes], with rows of zeros to fill the last strip."""
    filled = np.zeros((len(rows) + -len(rows) % lanes, rows[0].size), F32)
    filled[: len(rows)] = rows.reshape(len(rows), -1)
    return np.ascontiguousarray(filled.reshape(-1, lanes, filled.shape[1]).swapaxes(1, 2))


def _in_rows(strips: Array, count: int, order: Array) -> Array:
    """Undoes `_in_strips`, and the order of rounding."""
    rows = np.empty((count, len(order)), F32)
    rows[:, order] = strips.swapaxes(1, 2).reshape(-1, len(order))[:count]
    return rows

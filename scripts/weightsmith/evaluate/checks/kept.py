"""Finds out whether an artifact has kept the codes of a source that was once quantised, and says so."""

from collections.abc import Mapping
from dataclasses import replace
from enum import Enum, auto

import numpy as np

from weightsmith.base.errors import listing
from weightsmith.evaluate.metrics.layers import row_blocks
from weightsmith.model.gguf.grids import ALL_GRIDS
from weightsmith.model.grid import Grid
from weightsmith.model.tensor_map import as_matrix
from weightsmith.model.tensors import Tensor
from weightsmith.quantize.existing import existing_codes
from weightsmith.quantize.kept import lies_on, may_lie_on
from weightsmith.records.verdict import Verdict

CHECK = "kept codes"
# With their default options, the smallest first. Importing the formats would put all of them into each judge's key.
TARGET_GRIDS = {
    "vllm-int4": Grid(64, "bfloat16", signed_scales=True),
    "trtllm-int4": Grid(64, "float16"),
    "onnx-portable-int4": Grid(64, "float16"),
    "gguf-q4_0": ALL_GRIDS["Q4_0"],
    "mlc-q4f16_1": Grid(32, "float16", zero=7, signed_scales=True),
    "onnx-int4": Grid(32, "float32", offset="zero_point"),
    "mlx-int4": Grid(64, "bfloat16", offset="minimum"),
    "gguf-q4_1": ALL_GRIDS["Q4_1"],
    "gguf-q5_0": ALL_GRIDS["Q5_0"],
    "gguf-q5_1": ALL_GRIDS["Q5_1"],
    "gguf-q8_0": ALL_GRIDS["Q8_0"],
}
# Between them, these hold all that the others do.
WIDEST = (ALL_GRIDS["Q8_0"], ALL_GRIDS["Q5_1"])
# A runtime may multiply in another order than we do.
ARITHMETIC = 2.0**-20
TRIED_FOR_THE_NOTE = 3


class Fate(Enum):
    NEVER_QUANTISED = auto()
    KEPT = auto()
    LOST = auto()
    """The artifact's grid holds the matrix, and still it was rounded again."""
    DOES_NOT_FIT = auto()
    """It lies on another target's grid."""


def fate_of(source: Tensor, stored: Tensor, grid: Grid) -> Fate:
    """Returns what has become of a matrix's codes. They are kept if no weight is further off than they allow."""
    matrix = as_matrix(source)
    if not may_lie_on(matrix, grid):
        return _fate_off_the_grid(matrix)
    is_kept, extremes = True, set()
    for _, wanted, given in row_blocks(matrix, as_matrix(stored)):
        if (rounded := existing_codes(wanted, grid)) is None:
            return _fate_off_the_grid(matrix)
        allowed = np.abs(rounded.values(grid) - wanted) + ARITHMETIC * np.abs(wanted).max(axis=1, keepdims=True)
        is_kept = is_kept and bool((np.abs(given - wanted) <= allowed).all())
        extremes |= {wanted.min(), wanted.max()}
    if len(extremes) == 1:
        return Fate.NEVER_QUANTISED
    return Fate.KEPT if is_kept else Fate.LOST


def _fate_off_the_grid(matrix: Tensor) -> Fate:
    return Fate.DOES_NOT_FIT if any(lies_on(_first_block(matrix), grid) for grid in WIDEST) else Fate.NEVER_QUANTISED


def _first_block(matrix: Tensor) -> Tensor:
    return replace(matrix, shape=(next(matrix.spans())[1], matrix.shape[1]))


def report_fates(fates: Mapping[str, Fate], source: Mapping[str, Tensor], verdict: Verdict) -> None:
    """Says how many of the artifact's quantised matrices have the source's codes, and which targets would."""
    kept, lost, unfit = (
        [name for name in fates if fates[name] == fate] for fate in (Fate.KEPT, Fate.LOST, Fate.DOES_NOT_FIT)
    )
    if kept:
        verdict.kept_share = sum(source[name].size for name in kept) / sum(source[name].size for name in fates)
        verdict.passed(CHECK, f"{len(kept)} matrices are as near to the source as its own codes are.")
        verdict.notes.append(
            f"The source's codes are kept in {len(kept)} of {len(fates)} quantised matrices, so those are not "
            "rounded a second time."
        )
    if lost:
        verdict.warn(
            CHECK,
            f"{len(lost)} matrices were rounded a second time, although this target's grid holds their values: "
            f"{listing(lost, 3)}.",
        )
    tried = [_first_block(as_matrix(source[name])) for name in unfit[:: len(unfit) // TRIED_FOR_THE_NOTE + 1]]
    if unfit and (targets := [t for t, grid in TARGET_GRIDS.items() if all(lies_on(each, grid) for each in tried)]):
        verdict.notes.append(
            f"{len(unfit)} of the source's matrices are quantised already, on a grid that this target can't hold, so "
            f"they are rounded a second time. These targets would keep their codes: {', '.join(targets)}."
        )

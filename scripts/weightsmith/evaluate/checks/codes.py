"""Holds a calibrated artifact against the quantiser's codes, and bounds those against the source."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from weightsmith.evaluate.checks.tensors import SMALLEST_SCALE, Rounding, Stored, check_tensor
from weightsmith.model.grid import Grid
from weightsmith.model.names import EMBEDDING, HEAD
from weightsmith.model.quantized import QUANTIZED, read_decoded, read_plan
from weightsmith.model.spec import Spec
from weightsmith.model.tensor_map import as_matrix
from weightsmith.model.tensors import Array, Tensor
from weightsmith.records.verdict import CheckFailed, Verdict

CHECK = "codes"
# IQ4_NL's steps are up to 24 times its scale.
UNDERFLOW = 12 * SMALLEST_SCALE
EXACT = Rounding("an exact copy", np.equal)


def calibrated(grid: Grid) -> Rounding:
    """Returns how far codes on this grid may be from the source. Calibration moves single weights on purpose."""

    def is_near(wanted: Array, given: Array) -> Array:
        errors, sizes = (np.sqrt(np.mean(x * x, axis=1, keepdims=True)) for x in (given - wanted, wanted))
        within: Array = errors <= sizes * grid.leeway.row_error + UNDERFLOW
        return within

    return Rounding("a calibrated grid", is_near, gain_error=grid.leeway.gain_error, underflow=UNDERFLOW)


def check_codes(label: str, chosen: Tensor, stored: Stored) -> None:
    """Fails the check `codes` unless a stored matrix has the values that the quantiser chose."""
    try:
        check_tensor(label, chosen, stored)
    except CheckFailed as failure:
        raise CheckFailed(CHECK, failure.detail) from None


def held_to_codes(stored: Mapping[str, Stored], spec: Spec | None, inputs: Path, verdict: Verdict) -> dict[str, Stored]:
    """Checks that the tensors hold the codes exactly, and returns each with how far it may then be from the source.

    Takes a family's spec if `stored` has q, k, v, gate and up apart, and None if it has the quantiser's own names.
    """
    folder, checked = inputs / QUANTIZED, {}
    if not folder.exists():
        return dict(stored)
    codes, plan = read_decoded(folder, spec), read_plan(folder)
    if spec and spec.tied and EMBEDDING in codes:
        codes[HEAD] = codes[EMBEDDING]
    for name, entry in stored.items():
        if name in codes:
            rows = Stored(entry.label, as_matrix(entry.tensor), EXACT)
            check_codes(f"the quantiser's {name}", codes[name], rows)
            # A matrix has another name than in the plan only where all have one grid.
            checked[name] = replace(entry, rounding=calibrated(plan.get(name) or next(iter(plan.values()))))
    if checked:
        verdict.passed(CHECK, f"{len(checked)} matrices hold exactly what the quantiser chose.")
    else:
        verdict.warn(CHECK, "No matrix was calibrated, since none has rows that the format's groups divide.")
    return {**stored, **checked}

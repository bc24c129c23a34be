"""The gate for an upstream converter's artifact, whose layout we do not know.

The same converter's float32 is held against the reference by its logits, and the artifact against that by its tensors.
"""

from pathlib import Path

from weightsmith.evaluate.checks.experts import check_routed_sample
from weightsmith.evaluate.checks.runtime_logits import check_sample
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.reference.expected import Expected
from weightsmith.evaluate.runtimes.observed import read_observed
from weightsmith.records.verdict import NO_REFERENCE, CheckFailed, Verdict

ON_SOURCE = "transformers on the source"
EXACT_OBSERVED = "exact_observed"


def without_padding(wanted: Logits, found: Logits, expected: Expected) -> Logits:
    """Cuts the source's logits to the runtime's, if a converter has cut off only rows that have no token."""
    return wanted[:, : max(found.shape[1], expected.token_count)]


def check_exact_logits(
    inputs: Path, expected: Expected, runtime: str, verdict: Verdict, reference: str = "reference"
) -> None:
    folder = inputs / EXACT_OBSERVED
    observed = read_observed(folder)
    if not observed.is_finite(folder):
        raise CheckFailed("finite logits", f"{runtime} gives NaN or infinity on the converter's float32 too.")
    if not expected.has_reference:
        verdict.level = NO_REFERENCE
        return
    check = check_routed_sample if expected.has_experts else check_sample
    for sample in observed.samples:
        found = sample.logits(folder)
        wanted = without_padding(
            expected.windows[sample.window].logits(inputs / reference)[sample.rows], found, expected
        )
        check(sample, wanted, found, f"On the converter's float32, {runtime}", verdict, ON_SOURCE)

"""Shows once for a model that a runtime computes it rightly: by the logits of its conversion before any rounding.

Each artifact is then held against that conversion by its tensors.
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
    """Holds the runtime's float32 logits against the reference's. Without a reference, it lowers the level."""
    folder = inputs / EXACT_OBSERVED
    observed = read_observed(folder)
    if not observed.is_finite(folder):
        raise CheckFailed("finite logits", f"{runtime} gives NaN or infinity on the unrounded weights.")
    if not expected.has_reference:
        verdict.level = NO_REFERENCE
        return
    check = check_routed_sample if expected.has_experts else check_sample
    for sample in observed.samples:
        found = sample.logits(folder)
        wanted = without_padding(
            expected.windows[sample.window].logits_at(inputs / reference, sample.rows), found, expected
        )
        check(sample, wanted, found, f"On the unrounded weights, {runtime}", verdict, ON_SOURCE)

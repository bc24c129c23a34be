"""Compares the logits of a mixture of experts, in which rounding sends a few tokens to another expert."""

import math

from weightsmith.evaluate.checks.runtime_logits import KL_LIMITS, check_sample
from weightsmith.evaluate.metrics.logits import Comparison, Logits
from weightsmith.evaluate.runtimes.observed import Sample
from weightsmith.records.verdict import Verdict

# Where two experts nearly tie for a token, even two float32 programs may choose differently.
REROUTED_SHARE = 0.05


def check_routed_sample(
    sample: Sample, wanted: Logits, found: Logits, runtime: str, verdict: Verdict, oracle: str
) -> None:
    """Holds the closest tokens to the usual limit on the KL, and all of them together to a wider one."""
    comparison = Comparison()
    comparison.add(wanted, found)
    # The rerouted tokens may add as much again as rounding does, and no less than float16's rounding.
    overall, limit = comparison.mean_kl, max(2 * KL_LIMITS[sample.activations], KL_LIMITS["float16"])
    detail = f"{runtime} has a mean KL of {overall:.2g} from {oracle} over all tokens; the limit is {limit:g}."
    verdict.require(f"{sample.check} with rerouted tokens", overall <= limit, detail)
    rows = sorted(range(len(found)), key=lambda row: abs(comparison.divergences[row]))
    kept = rows[: math.ceil(len(rows) * (1 - REROUTED_SHARE))]
    check_sample(sample, wanted[kept], found[kept], runtime, verdict, oracle)

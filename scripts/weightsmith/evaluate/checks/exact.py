"""The gate for an upstream converter's artifact, whose layout we do not know.

The same converter's float32 is held against the reference by its logits, and the artifact against that by its tensors.
"""

import math
from dataclasses import replace
from pathlib import Path

from weightsmith.evaluate.checks.runtime_logits import check_sample
from weightsmith.evaluate.metrics.logits import Comparison, Logits
from weightsmith.evaluate.reference.expected import Expected
from weightsmith.evaluate.runtimes.observed import read_observed
from weightsmith.records.verdict import NO_REFERENCE, CheckFailed, Verdict

ON_SOURCE = "transformers on the source"
EXACT_OBSERVED = "exact_observed"
# Where two experts nearly tie for a token, even two float32 programs may choose differently.
REROUTED_SHARE = 0.05


def check_exact_logits(
    inputs: Path, expected: Expected, runtime: str, verdict: Verdict, reference: str = "reference"
) -> None:
    folder = inputs / EXACT_OBSERVED
    observed = read_observed(folder)
    if observed.quality is None:
        raise CheckFailed("finite logits", f"{runtime} gives NaN or infinity on the converter's float32 too.")
    if not expected.has_reference:
        verdict.level = NO_REFERENCE
        return
    for sample in observed.samples:
        wanted = expected.windows[sample.window].logits(inputs / reference)[sample.rows]
        subject = f"On the converter's float32, {runtime}"
        found = sample.logits(folder)
        if expected.has_experts:
            overall = replace(sample, check="logits with rerouted tokens", activations="float16")
            check_sample(overall, wanted, found, subject, verdict, oracle=ON_SOURCE)
            kept = closest_rows(wanted, found)
            wanted, found = wanted[kept], found[kept]
        check_sample(sample, wanted, found, subject, verdict, oracle=ON_SOURCE)


def closest_rows(wanted: Logits, found: Logits) -> list[int]:
    def divergence(row: int) -> float:
        comparison = Comparison()
        comparison.add(wanted[row, None], found[row, None])
        return comparison.mean_kl

    return sorted(range(len(found)), key=divergence)[: math.ceil(len(found) * (1 - REROUTED_SHARE))]

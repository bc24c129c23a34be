"""Holds a runtime's logits against those of transformers on the same weights."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from weightsmith.evaluate.metrics.logits import SAME_MODEL_KL, Comparison, Logits
from weightsmith.evaluate.reference.expected import FLOAT16_MAX, read_expected
from weightsmith.evaluate.runtimes.observed import Sample, read_observed
from weightsmith.model.tensors import Tensor
from weightsmith.records.verdict import CheckFailed, Verdict, not_finite

# By the type that a runtime rounds activations to. A wrongly wired model gives 1 or more.
KL_LIMITS = {"float32": SAME_MODEL_KL, "tabulated GELU": 1e-4, "float16": 2e-3, "bfloat16": 2e-2, "int8": 5e-2}
# Computed in float32, from constants that were rounded to float16.
KL_LIMITS["widened float16"] = 1e-4


def require_finite(folder: Path, runtime: str, wider: str) -> None:
    """Fails if a sample of logits in this folder has overflowed. `wider` names the targets to ask for instead."""
    if not read_observed(folder).is_finite(folder):
        raise not_finite(runtime, wider)


def check_float16_range(peak: float, wider: str, verdict: Verdict) -> None:
    """Fails if the activations would overflow float16 on a GPU. A CPU widens them, and so hides that."""
    if peak > FLOAT16_MAX:
        detail = f"The source's activations reach {peak:.6g}, and float16 ends at {FLOAT16_MAX}."
        raise CheckFailed("float16 range", f"{detail} Ask for {wider}.")
    verdict.passed("float16 range", f"The source's activations stay within {FLOAT16_MAX}, where float16 ends.")


def check_logits(inputs: Path, decoded: Mapping[str, Tensor] | None, runtime: str, verdict: Verdict) -> None:
    """Holds the observed samples against transformers on the artifact's `decoded` weights.

    Without `decoded` the artifact's weights are the canonical ones, whose logits are known already.
    """
    samples, logits_at = read_observed(inputs / "observed").samples, _expected_logits(inputs, decoded)
    wanted = {}
    for number in {sample.window for sample in samples}:
        rows = sorted({row for sample in samples if sample.window == number for row in sample.rows})
        wanted[number] = dict(zip(rows, logits_at(number, rows), strict=True))
    for sample in samples:
        own = np.stack([wanted[sample.window][row] for row in sample.rows])
        check_sample(sample, own, sample.logits(inputs / "observed"), runtime, verdict)


def check_sample(
    sample: Sample,
    wanted: Logits,
    found: Logits,
    runtime: str,
    verdict: Verdict,
    oracle: str = "transformers on the artifact's own weights",
) -> None:
    """Requires a mean KL within the limit for the type in which the sample was computed."""
    comparison, limit = Comparison(), KL_LIMITS[sample.activations]
    comparison.add(wanted, found)
    detail = (
        f"{runtime} has a mean KL of {comparison.mean_kl:.2g} from {oracle}; "
        f"the limit for {sample.activations} activations is {limit:g}."
    )
    verdict.require(sample.check, comparison.mean_kl <= limit, detail)


def _expected_logits(inputs: Path, decoded: Mapping[str, Tensor] | None) -> Callable[[int, list[int]], Logits]:
    windows = read_expected(inputs / "reference").windows
    if decoded is None:
        return lambda number, rows: windows[number].logits_at(inputs / "reference", rows)
    # Imported here because PyTorch takes seconds to load, and an exact artifact needs none.
    from weightsmith.running.loading import read_config
    from weightsmith.running.runner import Runner

    model = Runner(read_config(inputs / "checkpoint"), decoded)
    return lambda number, rows: model.logits(windows[number], rows)

"""llama3 rope scaling, worked back from the divisors that a GGUF file holds."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from weightsmith.base.jsonfiles import Json
from weightsmith.model.gguf.rope import llama3_divisors
from weightsmith.model.rope import Rope, llama3_scaling
from weightsmith.model.tensors import Array

# Converters work in float32, and the blend multiplies its error by the factor.
TOLERANCE = 2e-5
META_CONTEXT, META_HIGH = 8192, 4.0


def scaling_from_divisors(divisors: Array, rope: Rope) -> Json | None:
    """None if no llama3 scaling gives these. Only ratios are in the divisors, so `low_freq_factor` is 1."""
    if divisors.shape != (rope.width // 2,) or not (np.isfinite(divisors) & (divisors > 0)).all():
        return None
    wavelengths = 2 * math.pi * rope.theta ** (np.arange(0, rope.width, 2) / rope.width)
    with np.errstate(all="ignore"):
        for scaling in _candidates(divisors.astype(np.float64), wavelengths):
            if all(0 < value < math.inf for value in scaling.values()) and scaling["high_freq_factor"] > 1:
                recomputed = llama3_divisors(replace(rope, kind="llama3", scaling=scaling))
                if np.allclose(recomputed, divisors, rtol=TOLERANCE, atol=0):
                    return scaling
    return None


def _candidates(divisors: Array, wavelengths: Array) -> Iterator[Json]:
    factor = float(f"{divisors[-1]:.7g}")
    yield llama3_scaling(factor)
    # The longest wavelength may still lie on the ramp.
    blend = (META_CONTEXT / wavelengths[-1] - 1) / (META_HIGH - 1)
    yield llama3_scaling(round(float((1 - blend) / (1 / divisors[-1] - blend)), 3))
    between = (divisors != 1) & (divisors != divisors[-1])
    blends = (1 / divisors[between] - 1 / factor) / (1 - 1 / factor)
    if between.sum() >= 2 and np.isfinite(blends).all():
        slope, intercept = np.polyfit(1 / wavelengths[between], blends, 1)
        if 1 <= (original := -slope / intercept) < 1 << 26:
            for digits in (2, 6):
                yield llama3_scaling(factor, high=round(float(1 - 1 / intercept), digits), original=round(original))
    for power in range(4, 21):
        yield llama3_scaling(factor, original=1 << power)

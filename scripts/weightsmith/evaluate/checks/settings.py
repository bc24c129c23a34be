"""Holds hyperparameters and rotary frequencies against the reference's.

Logits alone can't do this: on a short text, a wrong rope factor moves them less than rounding does.
"""

import math

import numpy as np

from weightsmith.jsonfiles import Json
from weightsmith.records.verdict import CheckFailed, Verdict

# transformers works in float32, and llama3's blend multiplies its error by the rope factor.
FLOAT32_TOLERANCE = 5e-5


def check_settings(expected: Json, found: Json, verdict: Verdict, keys: dict[str, str] | None = None) -> None:
    """`keys` has the artifact's own names for the settings."""
    for regime, wanted in expected["rotary"].items():
        rotation = found["rotary"].get(regime, found["rotary"]["short"])
        _check_rotation("long rope" if regime == "long" else "rope", wanted, rotation)
    count = sum(len(rotation["frequencies"]) for rotation in expected["rotary"].values())
    verdict.passed("rotary frequencies", f"{count} frequencies and their scale equal the source's.")
    names = [name for name in found if name != "rotary"]
    for name in names:
        values = (expected[name], found[name])
        numbers = all(isinstance(value, int | float) for value in values)
        if values[0] != values[1] and not (name == "epsilon" and numbers and math.isclose(*values, rel_tol=2e-7)):
            key = f" ({keys[name]})" if keys and name in keys else ""
            shown = [f"{value:.7g}" if isinstance(value, float) else value for value in values]
            raise CheckFailed("hyperparameters", f"{name}{key} is {shown[1]}, and the source has {shown[0]}.")
    verdict.passed("hyperparameters", f"{len(names)} settings equal the source's.")


def warn_of_sliding_window(expected: Json, runtime: str, verdict: Verdict) -> None:
    if window := expected["sliding_window"]:
        detail = f"{runtime} ignores this model's sliding window, so it departs from the source after {window} tokens."
        verdict.warn("sliding window", detail)


def _check_rotation(label: str, expected: Json, found: Json) -> None:
    wanted, given = np.array(expected["frequencies"]), np.array(found["frequencies"])
    fault = None
    if wanted.shape != given.shape:
        fault = f"There are {given.size} {label} frequencies, and the source has {wanted.size}."
    elif (wrong := np.flatnonzero(~np.isclose(given, wanted, rtol=FLOAT32_TOLERANCE, atol=0))).size:
        first, last = wrong[0], wrong[-1]
        fault = (
            f"The {label} frequency {first} is {given[first]:.6g}, and the source has {wanted[first]:.6g}. "
            f"Frequency {last} is {given[last] / wanted[last]:.4g} times the source's, so the rope scaling "
            "or theta differs."
        )
    elif not math.isclose(expected["scale"], found["scale"], rel_tol=FLOAT32_TOLERANCE):
        fault = f"The {label} attention factor is {found['scale']:.6g}, and the source has {expected['scale']:.6g}."
    if fault:
        raise CheckFailed("rotary frequencies", fault)

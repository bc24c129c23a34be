"""Holds hyperparameters and rotary frequencies against the reference's.

Logits alone can't do this: on a short text, a wrong rope factor moves them less than rounding does.
"""

import math

import numpy as np

from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.records.verdict import CheckFailed, Verdict

# transformers works in float32, and llama3's blend multiplies its error by the rope factor.
FLOAT32_TOLERANCE = 5e-5
# llama.cpp holds a dimension still by dividing its frequency by 1e30.
STILL = 1e-20
# Its interleaved M-RoPE leaves out the dimensions past its sections, which in Qwen3-VL are slower than this.
SLOW = 1e-6


def check_settings(expected: Json, found: Json, verdict: Verdict, keys: dict[str, str] | None = None) -> None:
    """Requires the `found` settings to be the source's. `keys` has the artifact's own names for them."""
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


def check_context(reach: int, limit: int | None, fault: str, verdict: Verdict) -> None:
    """Fails if the artifact takes texts of `reach` tokens, past the `limit` at which its runtime has the `fault`."""
    if limit:
        detail = f"The artifact takes {reach:,} tokens. {fault}, so it differs from the source after {limit:,}."
        verdict.require("context", reach <= limit, detail)


def check_ends_at_window(reach: int, window: int | None, runtime: str, verdict: Verdict) -> None:
    """Fails if a runtime that ignores the sliding window is offered a longer text than that."""
    check_context(reach, window, f"{runtime} ignores this model's sliding window", verdict)


def with_whole_context(found: Json, expected: Json) -> Json:
    """Counts a context that ends at the sliding window as the source's, since only that part of it is right."""
    is_cut = found["context"] == expected["sliding_window"]
    return found | {"context": expected["context"]} if is_cut else found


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


def check_rotations(expected: list[list[float]], found: list[list[float]], runtime: str, verdict: Verdict) -> None:
    """Requires each of the runtime's sets of rotary frequencies to be one of the source's, in any order."""
    check = "rotary frequencies"
    if not found:
        return
    if not expected:
        verdict.warn(
            check,
            "transformers does not expose this model's rotary frequencies, "
            "so a fault past 1,024 tokens would be missed.",
        )
        return
    odd = unmatched_frequencies(expected, found)
    is_still = [frequency <= STILL for each in found for frequency in each]
    if odd and len(odd) <= sum(is_still) and max(odd) < SLOW:
        turn = f"The source turns them by at most {max(odd) * 1e5:.2g} radians in 100,000 tokens."
        verdict.warn(check, f"{runtime} leaves {len(odd)} of the slowest dimensions unrotated. {turn}")
        return
    if odd:
        raise CheckFailed(
            check,
            f"{len(odd)} are not in both {runtime} and the source, such as {odd[0]:.6g}. "
            "So the rope scaling or theta differs, and long texts would go wrong.",
        )
    verdict.passed(check, f"The {sum(map(len, found))} that {runtime} uses equal the source's.")


def unmatched_frequencies(expected: list[list[float]], found: list[list[float]]) -> list[float]:
    """Returns the frequencies that a found set and the nearest expected one do not share."""

    def between(first: Logits, second: Logits) -> list[float]:
        close = np.isclose(first[:, None], second[None], rtol=FLOAT32_TOLERANCE, atol=0)
        return [*second[~close.any(axis=0)], *first[~close.any(axis=1)]]

    wanted, given = ([np.array([f for f in each if f > STILL]) for each in sets] for sets in (expected, found))
    return [f for each in given for f in min((between(other, each) for other in wanted), key=len, default=list(each))]

"""Holds the generation settings that llama.cpp takes from a file, its defaults included, against the source's."""

from collections.abc import Iterator

from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.checks.generation import CHECK, check_generation, is_same_value
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.gguf.sampling import (
    ORDER_KEY,
    OWN_KEYS,
    PENALTY_SPAN_KEY,
    SAMPLING_KEYS,
    TRANSFORMERS_ORDER,
    stated_sampling,
)
from weightsmith.model.sampling import SETTINGS, SHAPING
from weightsmith.records.verdict import CheckFailed, Verdict

LLAMA_CPP_DEFAULTS = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "repetition_penalty": 1.0}
USUAL_PENALTY_SPAN = 64
# A longer text than this is not held against a file.
ENOUGH_PENALTY_SPAN = 1 << 20
COMPARED_KEYS = (*SAMPLING_KEYS.values(), *OWN_KEYS.values(), ORDER_KEY, PENALTY_SPAN_KEY)


def check_sampling(metadata: Json, model: AnyModel, verdict: Verdict) -> None:
    """Requires llama.cpp to sample as the source does, given the file's keys and its own defaults."""
    stated = stated_sampling(metadata)
    # Some of upstream's converters suppress further tokens, whose rows they know to be empty.
    suppressed = stated.pop("suppress_tokens", [])
    if lost := [id_ for id_ in model.sampling.get("suppress_tokens", ()) if id_ not in suppressed]:
        raise CheckFailed(CHECK, f"The source never generates the token {lost[0]}, and llama.cpp would.")
    found = LLAMA_CPP_DEFAULTS | {name: SETTINGS[name].usual for name in OWN_KEYS} | stated
    is_silent = model.sampling.keys().isdisjoint(("do_sample", *SHAPING))
    span = metadata.get(PENALTY_SPAN_KEY, USUAL_PENALTY_SPAN)
    check_generation(model, found, "the file", verdict, [name for name in SHAPING if is_silent and name not in stated])
    if found["repetition_penalty"] != 1 and span < min(model.spec.context or ENOUGH_PENALTY_SPAN, ENOUGH_PENALTY_SPAN):
        raise CheckFailed(CHECK, f"llama.cpp penalises repeats of the last {span} tokens, and the source those of all.")
    if not is_silent and found["temperature"] not in (0, 1) and metadata.get(ORDER_KEY) != TRANSFORMERS_ORDER:
        raise CheckFailed(
            CHECK, f"{ORDER_KEY} does not have llama.cpp apply the temperature first, as the source does."
        )


def contradictions(metadata: Json, model: AnyModel) -> Iterator[str]:
    """Yields how the keys of anybody's file differ from the source. Other converters leave keys out, which is none."""
    for name, found in stated_sampling(metadata).items():
        wanted = model.sampling.get(name, SETTINGS[name].usual)
        if name == "suppress_tokens" and isinstance(found, list):
            found, wanted = sorted(found), sorted(set(wanted))
        is_greedy = name == "temperature" and found == 0 and model.sampling.get("do_sample") is False
        if not (is_same_value(found, wanted) or is_greedy):
            key = (SAMPLING_KEYS | OWN_KEYS)[name]
            yield f"{key} is {found!s:.60}, and the source's {name} is {wanted!s:.60}."
    if (order := metadata.get(ORDER_KEY, TRANSFORMERS_ORDER)) != TRANSFORMERS_ORDER:
        yield f"{ORDER_KEY} is {order!r:.60}, which is not the order in which the source samples."
    span = metadata.get(PENALTY_SPAN_KEY, USUAL_PENALTY_SPAN)
    if not isinstance(span, int) or span < min(USUAL_PENALTY_SPAN, model.spec.context or USUAL_PENALTY_SPAN):
        yield f"{PENALTY_SPAN_KEY} is {span!r:.60}, and the source penalises repeats in the whole text."

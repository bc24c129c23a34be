"""The settings by which a publisher wants a model to generate, under transformers' names. Needs no numpy."""

import json
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from weightsmith.base.jsonfiles import Json

LARGEST = 2**31 - 1


@dataclass(frozen=True)
class Setting:
    kind: type
    """`object` for a structure that only transformers reads."""
    usual: Any = None
    """What transformers takes where the source is silent."""


SETTINGS = {
    "do_sample": Setting(bool, False),
    "top_k": Setting(int, 50),
    "max_length": Setting(int, 20),
    "max_new_tokens": Setting(int),
    "suppress_tokens": Setting(list, []),
    "stop_strings": Setting(list, []),
    **dict.fromkeys(("temperature", "top_p", "typical_p"), Setting(float, 1.0)),
    **dict.fromkeys(("repetition_penalty", "encoder_repetition_penalty"), Setting(float, 1.0)),
    **dict.fromkeys(("length_penalty", "guidance_scale"), Setting(float, 1.0)),
    **dict.fromkeys(("min_p", "epsilon_cutoff", "eta_cutoff"), Setting(float, 0.0)),
    **dict.fromkeys(("diversity_penalty", "penalty_alpha"), Setting(float, 0.0)),
    # These two are from OpenAI's API. Publishers state them for the servers that follow it.
    **dict.fromkeys(("presence_penalty", "frequency_penalty"), Setting(float, 0.0)),
    **dict.fromkeys(("top_h", "max_time"), Setting(float)),
    **dict.fromkeys(("min_length", "min_new_tokens"), Setting(int, 0)),
    **dict.fromkeys(("no_repeat_ngram_size", "encoder_no_repeat_ngram_size"), Setting(int, 0)),
    **dict.fromkeys(("num_beams", "num_beam_groups"), Setting(int, 1)),
    **dict.fromkeys(("renormalize_logits", "remove_invalid_values", "token_healing"), Setting(bool, False)),
    "early_stopping": Setting(object, False),
    **dict.fromkeys(("bad_words_ids", "force_words_ids", "begin_suppress_tokens", "sequence_bias"), Setting(object)),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "constraints", "dola_layers"), Setting(object)),
    **dict.fromkeys(("exponential_decay_length_penalty", "watermarking_config"), Setting(object)),
}
# They shape the distribution that a token is drawn from, and so do nothing in a greedy search.
SHAPING = ("temperature", "top_k", "top_p", "min_p")
ONLY_IN_SAMPLING = (*SHAPING, "typical_p", "top_h", "epsilon_cutoff", "eta_cutoff")
ONLY_WITH_BEAMS = ("length_penalty", "early_stopping", "diversity_penalty", "num_beam_groups")
MAY_BE_NEGATIVE = ("presence_penalty", "frequency_penalty", "length_penalty", "guidance_scale")
NEVER_ZERO = ("repetition_penalty", "max_length", "max_new_tokens", "num_beams")


def usable_value(name: str, value: Any) -> Any:
    """Returns a stated value in its plain form, or None if no runtime could follow it."""
    kind = SETTINGS[name].kind
    if kind is bool:
        return bool(value) if value in (True, False) else None
    if kind is list:
        items = [value] if isinstance(value, str) else value
        is_item = _is_text if name == "stop_strings" else _is_id
        return items if isinstance(items, list) and all(map(is_item, items)) else None
    if kind is object:
        return value if _is_plain_json(value) else None
    if type(value) not in (int, float) or not abs(value) <= LARGEST or (kind is int and value != int(value)):
        return None
    if name == "top_k" and value < 0:
        # vLLM's way to turn it off.
        return 0
    if (value < 0 and name not in MAY_BE_NEGATIVE) or (value == 0 and name in NEVER_ZERO):
        return None
    return int(value) if kind is int else value


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value)


def _is_id(value: Any) -> bool:
    return type(value) is int and 0 <= value <= LARGEST


def _is_plain_json(value: Any) -> bool:
    try:
        json.dumps(value, allow_nan=False)
    except ValueError:
        return False
    return True


def is_greedy(sampling: Json) -> bool:
    """Returns whether the source turns sampling off. One with a temperature and no `do_sample` is taken to sample."""
    return sampling.get("do_sample") is False


def runtime_sampling(sampling: Json) -> Json:
    """Returns the settings for a runtime that has no `do_sample`, and defaults of its own.

    A source that says nothing of sampling leaves those defaults alone.
    """
    stated = {name: value for name, value in sampling.items() if name != "do_sample"}
    if is_greedy(sampling):
        return stated | {"temperature": 0.0}
    if sampling.keys().isdisjoint(("do_sample", *SHAPING)):
        return stated
    return {name: SETTINGS[name].usual for name in SHAPING} | stated


def in_effect(sampling: Json, context: int | None) -> Json:
    """Returns those settings that change what the model generates."""
    idle = {*(ONLY_IN_SAMPLING if is_greedy(sampling) else ())}
    idle.update(ONLY_WITH_BEAMS if sampling.get("num_beams", 1) == 1 else ())
    if "max_new_tokens" in sampling or sampling.get("max_length", 0) >= (context or math.inf):
        idle.add("max_length")
    if sampling.get("top_k") == 0:
        idle.add("top_k")
    found = {name: value for name, value in sampling.items() if name not in idle and value != SETTINGS[name].usual}
    return found | ({"do_sample": False} if is_greedy(sampling) else {})


def name_the_rest(sampling: Json, context: int | None, held: Collection[str], holder: str) -> list[str]:
    """Returns a warning that names the source's settings which `holder` has no place for, if there are any."""
    rest = {name: value for name, value in in_effect(sampling, context).items() if name not in held}
    if not rest:
        return []
    listed = ", ".join(f"{name} {json.dumps(value, ensure_ascii=False):.60}" for name, value in sorted(rest.items()))
    return [
        f"{holder} can't take these generation settings of the source's from the artifact: {listed}. "
        "Send them with each request, where the runtime has them."
    ]

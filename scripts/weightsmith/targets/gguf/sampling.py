"""A model's generation settings as GGUF keys."""

import gguf

from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.gguf.sampling import (
    ORDER_KEY,
    OWN_KEYS,
    PENALTY_SPAN_KEY,
    SAMPLING_KEYS,
    TRANSFORMERS_ORDER,
)
from weightsmith.model.sampling import SETTINGS, in_effect, name_the_rest, runtime_sampling

PENALTIES = ("repetition_penalty", "presence_penalty", "frequency_penalty")
# For a recurrent model, which states no context.
LONGEST_PENALTY_SPAN = 1 << 20


def add_sampling(writer: gguf.GGUFWriter, model: AnyModel) -> None:
    """Replaces what upstream's converter may have written, which knows nothing of `do_sample`."""
    if model.embeds:
        return
    settings, effective = runtime_sampling(model.sampling), in_effect(model.sampling, model.spec.context)
    keys = {name: key for name, key in SAMPLING_KEYS.items() if name in settings}
    keys |= {name: key for name, key in OWN_KEYS.items() if name in effective}
    for name, key in keys.items():
        earlier = writer.kv_data[0].pop(key, None)
        if SETTINGS[name].kind is list:
            writer.add_array(key, sorted({*settings[name], *(earlier.value if earlier else ())}))
        elif SETTINGS[name].kind is int:
            writer.add_int32(key, settings[name])
        else:
            writer.add_float32(key, settings[name])
    if settings.get("temperature", 1) not in (0, 1):
        writer.add_string(ORDER_KEY, TRANSFORMERS_ORDER)
    if span := penalty_span(model):
        writer.add_int32(PENALTY_SPAN_KEY, span)


def penalty_span(model: AnyModel) -> int | None:
    """Returns how many tokens a penalty covers, if there is one. transformers takes all, and llama.cpp 64."""
    if in_effect(model.sampling, model.spec.context).keys().isdisjoint(PENALTIES):
        return None
    return min(model.spec.context or LONGEST_PENALTY_SPAN, LONGEST_PENALTY_SPAN)


def sampling_warnings(model: AnyModel) -> list[str]:
    """Returns a warning that names the generation settings which llama.cpp does not take from the file."""
    if model.embeds:
        return []
    warnings = name_the_rest(model.sampling, model.spec.context, ("do_sample", *SAMPLING_KEYS), "llama.cpp")
    if served := [name for name in in_effect(model.sampling, model.spec.context) if name in OWN_KEYS]:
        return [f"{warnings[0]} `weightsmith serve` applies {', '.join(served)}."]
    return warnings

"""The keys under which a GGUF file holds generation settings. Needs no numpy."""

from weightsmith.base.jsonfiles import Json

SAMPLING_KEYS = {
    "temperature": "general.sampling.temp",
    "top_k": "general.sampling.top_k",
    "top_p": "general.sampling.top_p",
    "min_p": "general.sampling.min_p",
    "repetition_penalty": "general.sampling.penalty_repeat",
    "suppress_tokens": "tokenizer.ggml.suppress_tokens",
}
"""Those that llama.cpp reads, by transformers' names."""
SERVER_FLAGS = {
    "max_new_tokens": "--n-predict",
    "typical_p": "--typical",
    "presence_penalty": "--presence-penalty",
    "frequency_penalty": "--frequency-penalty",
}
"""llama.cpp takes these only as flags. They get keys of our own, which `weightsmith serve` reads."""
OWN_KEYS = {name: f"weightsmith.sampling.{name}" for name in SERVER_FLAGS}
ORDER_KEY, PENALTY_SPAN_KEY = "general.sampling.sequence", "general.sampling.penalty_last_n"
# llama.cpp would apply the temperature last, and so keep other tokens for top_p and min_p than transformers does.
TRANSFORMERS_ORDER = "penalties;dry;top_n_sigma;temperature;top_k;top_p;min_p;typ_p;xtc"


def stated_sampling(metadata: Json) -> Json:
    """Returns a file's generation settings under transformers' names."""
    return {name: metadata[key] for name, key in (SAMPLING_KEYS | OWN_KEYS).items() if key in metadata}


def sampling_flags(metadata: Json) -> list[str]:
    """Returns the flags that tell llama-server what it does not read from the file."""
    stated = {name: value for name, value in stated_sampling(metadata).items() if isinstance(value, int | float)}
    return [word for name, flag in SERVER_FLAGS.items() if name in stated for word in (flag, str(stated[name]))]

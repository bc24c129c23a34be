"""genai_config.json, by which ONNX Runtime GenAI runs a folder."""

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.native import Model
from weightsmith.model.sampling import SETTINGS, in_effect, name_the_rest

ALWAYS_STATED = ("do_sample", "temperature", "top_k", "top_p", "repetition_penalty")


def token_ids(model: AnyModel) -> Json:
    """Returns the BOS, padding and stop ids. GenAI needs all three, so a stop id stands in for a missing one."""
    if not model.stop_ids:
        raise UserError("ONNX Runtime GenAI needs a stop id, and this model has none. Set eos_token_id in its config.")
    roles = {role: model.tokenizer.role_id(role) for role in ("bos", "pad")}
    ids = {f"{role}_token_id": model.stop_ids[0] if id_ is None else id_ for role, id_ in roles.items()}
    return {**ids, "eos_token_id": list(model.stop_ids)}


def held_settings(model: AnyModel, provider: str) -> list[str]:
    """Returns the generation settings that GenAI takes. It can't sample from beams, or ban n-grams on a GPU."""
    beams = () if model.sampling.get("do_sample") else ("num_beams", "length_penalty")
    ngrams = ("no_repeat_ngram_size",) if provider == "cpu" else ()
    return [*ALWAYS_STATED, "min_length", "max_length", *beams, *ngrams]


def sampling_warnings(model: AnyModel, provider: str) -> list[str]:
    """Returns the warning on the source's generation settings that GenAI does not take, if there are any."""
    return name_the_rest(model.sampling, model.spec.context, held_settings(model, provider), "ONNX Runtime GenAI")


def search(model: AnyModel, provider: str) -> Json:
    """Returns the source's generation settings under GenAI's names, which are transformers'."""
    found = {name: SETTINGS[name].kind(model.sampling.get(name, SETTINGS[name].usual)) for name in ALWAYS_STATED}
    effective = in_effect(model.sampling, model.spec.context)
    others = (name for name in held_settings(model, provider) if name in effective and name not in found)
    return found | {name: effective[name] for name in others}


def genai_config(model: Model, graph_file: str, provider: str) -> Json:
    """Returns the config for a graph of our own writer's."""
    spec = model.spec
    return {
        "model": {
            "type": spec.family.model_type,
            "vocab_size": spec.vocab_size,
            "context_length": spec.context,
            **token_ids(model),
            "decoder": {
                "filename": graph_file,
                "session_options": {"provider_options": [] if provider == "cpu" else [{provider: {}}]},
                "hidden_size": spec.hidden_size,
                "head_size": spec.head_dim,
                "num_attention_heads": spec.heads,
                "num_key_value_heads": spec.kv_heads,
                "num_hidden_layers": spec.layers,
                "inputs": {
                    "input_ids": "input_ids",
                    "attention_mask": "attention_mask",
                    "past_key_names": "past_key_values.%d.key",
                    "past_value_names": "past_key_values.%d.value",
                },
                "outputs": {
                    "logits": "logits",
                    "present_key_names": "present.%d.key",
                    "present_value_names": "present.%d.value",
                },
            },
        },
        "search": {"max_length": spec.context, "past_present_share_buffer": True, **search(model, provider)},
    }

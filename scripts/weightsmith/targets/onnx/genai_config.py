"""genai_config.json, by which ONNX Runtime GenAI runs a folder."""

from weightsmith.errors import UserError
from weightsmith.jsonfiles import Json
from weightsmith.model.checkpoint import AnyModel, Model

GENAI_CONFIG = "genai_config.json"
SEARCH_DEFAULTS = {"do_sample": False, "temperature": 1.0, "top_k": 50, "top_p": 1.0, "repetition_penalty": 1.0}


def token_ids(model: AnyModel) -> Json:
    if not model.stop_ids:
        raise UserError("ONNX Runtime GenAI needs a stop id, and this model has none. Set eos_token_id in its config.")
    roles = {role: model.tokenizer.role_id(role) for role in ("bos", "pad")}
    ids = {f"{role}_token_id": model.stop_ids[0] if id_ is None else id_ for role, id_ in roles.items()}
    return {**ids, "eos_token_id": list(model.stop_ids)}


def genai_config(model: Model, graph_file: str, provider: str) -> Json:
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
        "search": {
            "max_length": spec.context,
            "past_present_share_buffer": True,
            **{key: type(usual)(model.sampling.get(key, usual)) for key, usual in SEARCH_DEFAULTS.items()},
        },
    }

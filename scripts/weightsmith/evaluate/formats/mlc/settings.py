"""What MLC takes from mlc-chat-config.json, with its defaults and silent drops, under transformers' keys."""

from weightsmith.base.jsonfiles import Json
from weightsmith.model.rope import ORIGINAL_CONTEXT

SIZES = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "rms_norm_eps")
LLAMA3_KEYS = ("rope_type", "factor", "low_freq_factor", "high_freq_factor", ORIGINAL_CONTEXT)


def transformers_config(chat_config: Json, source_context: int) -> Json:
    """Returns the settings that MLC computes with. Its context only sizes its cache, so the source's is kept."""
    family, stated = chat_config["model_type"], chat_config["model_config"]
    heads, scaling = stated["num_attention_heads"], stated.get("rope_scaling") or {}
    config = {
        "model_type": family,
        **{key: stated[key] for key in SIZES},
        "num_key_value_heads": stated.get("num_key_value_heads") or heads,
        "head_dim": stated.get("head_dim") or stated["hidden_size"] // heads,
        "max_position_embeddings": source_context,
        "rope_theta": stated["rope_theta"] if family.startswith("qwen") else stated.get("position_embedding_base", 1e4),
        "tie_word_embeddings": family != "mistral" and stated.get("tie_word_embeddings", False),
        "attention_bias": family == "qwen3" and stated["attention_bias"],
        "sliding_window": None,
        "pad_token_id": None,
    }
    if family == "llama" and "rope_type" in scaling:
        config["rope_scaling"] = {key: scaling[key] for key in LLAMA3_KEYS}
    elif family == "mistral" and stated.get("sliding_window_size", -1) > 0:
        config["sliding_window"] = stated["sliding_window_size"]
    elif family == "phi3":
        config["max_position_embeddings"] = stated["max_position_embeddings"]
        config["partial_rotary_factor"] = stated.get("partial_rotary_factor", 1.0)
        if "type" in scaling:
            lists = {key: scaling[key] for key in ("short_factor", "long_factor")}
            config |= {"rope_scaling": {"rope_type": "longrope", **lists}, ORIGINAL_CONTEXT: stated[ORIGINAL_CONTEXT]}
    return config

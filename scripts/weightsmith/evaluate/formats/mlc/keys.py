"""What each key of mlc-chat-config.json may be. MLC's compiler lays the outer keys over those of `model_config`."""

from pathlib import Path

from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.evaluate.checks.config_keys import check_config_keys
from weightsmith.evaluate.formats.mlc.settings import LLAMA3_KEYS, SIZES
from weightsmith.model.native import Model
from weightsmith.model.rope import ORIGINAL_CONTEXT
from weightsmith.records.verdict import Verdict

CHAT_CONFIG = "mlc-chat-config.json"
UNLIMITED = -1
LARGEST_BATCH = 4096
ROPE_SETTINGS = (*LLAMA3_KEYS, "short_factor", "long_factor")
SETTINGS = (
    *SIZES,
    *("num_key_value_heads", "head_dim", "tie_word_embeddings", "attention_bias", "max_position_embeddings"),
    *("rope_theta", "position_embedding_base", "partial_rotary_factor", ORIGINAL_CONTEXT),
    *(f"rope_scaling.{key}" for key in ROPE_SETTINGS),
)
SAMPLING_DEFAULTS = {
    **dict.fromkeys(("temperature", "top_p", "repetition_penalty"), 1.0),
    **dict.fromkeys(("presence_penalty", "frequency_penalty"), 0.0),
}
PROMPT_PIECES = (
    *("system_template", "system_message", "system_prefix_token_ids", "add_role_after_system_message", "seps"),
    *("roles.user", "roles.assistant", "role_content_sep", "role_empty_sep"),
)
# The template's name is only a label.
ELSEWHERE = {
    *(f"model_config.{key}" for key in SETTINGS),
    *(f"conv_template.{key}" for key in (*PROMPT_PIECES, "name", "stop_str")),
    *SAMPLING_DEFAULTS,
}


def check_keys(folder: Path, stated: Json, model: Model, verdict: Verdict) -> None:
    """Checks that each key of the config has a value that is right for this model, and that none is unknown."""
    spec = model.spec
    shared = {"model_type": [spec.family.model_type], "tensor_parallel_shards": [1], **_windows(stated, model)}
    inner = {
        **shared,
        "hidden_act": ["silu"],
        "rope_scaling": [None],
        "max_batch_size": range(1, LARGEST_BATCH + 1),
        **{f"rope_scaling.{key}": [spec.rope.kind] for key in ("type", "rope_type")},
        **{f"rope_scaling.{key}": [value] for key, value in spec.rope.scaling.items() if key not in ROPE_SETTINGS},
    }
    needed = {
        "version": "0.1.0",
        "quantization": _quantization(folder),
        "vocab_size": spec.vocab_size,
        "pipeline_parallel_stages": 1,
        **_tokenizer(folder, model),
        **{f"conv_template.{key}": value for key, value in _conversation(model).items()},
        **model.marks,
    }
    allowed = {f"model_config.{key}": values for key, values in inner.items()}
    allowed |= shared | {key: [value] for key, value in needed.items()}
    check_config_keys(CHAT_CONFIG, stated, allowed, ELSEWHERE, verdict)


def _windows(stated: Json, model: Model) -> Json:
    """The user chooses the context and the chunk, within the model's."""
    inner, is_mistral = stated["model_config"], model.spec.family.model_type == "mistral"
    slides = is_mistral and stated["context_window_size"] == UNLIMITED
    context = (model.spec.sliding_window or 0) if slides else min(inner["context_window_size"], model.spec.context)
    return {
        "context_window_size": [UNLIMITED if slides else context],
        "sliding_window_size": [context if slides else UNLIMITED],
        "prefill_chunk_size": [max(min(inner["prefill_chunk_size"], context), 1)],
        # MLC's Mistral refuses a negative one, even without a window.
        "attention_sink_size": [0 if is_mistral else UNLIMITED],
    }


def _quantization(folder: Path) -> str:
    shards = read_json(folder / "tensor-cache.json")["records"]
    scales = {each["dtype"] for shard in shards for each in shard["records"] if each["name"].endswith(".q_scale")}
    return "q4f32_1" if "float32" in scales else "q4f16_1" if scales else "q0f16"


def _tokenizer(folder: Path, model: Model) -> Json:
    tokenizer, stops = model.tokenizer, list(model.stop_ids) or [0]
    decoders, normalizers = tokenizer.stage("decoder"), tokenizer.stage("normalizer")
    is_byte_level = any(part["type"] == "ByteLevel" for part in decoders)
    roles = {role: tokenizer.role_id(role) for role in ("bos", "pad")}
    return {
        "active_vocab_size": max(tokenizer.tokens()) + 1,
        **{f"{role}_token_id": stops[0] if id_ is None else id_ for role, id_ in roles.items()},
        "eos_token_id": stops if len(stops) > 1 else stops[0],
        "tokenizer_files": [name for name in ("tokenizer.json", "tokenizer_config.json") if (folder / name).exists()],
        "tokenizer_info.token_postproc_method": "byte_level" if is_byte_level else "byte_fallback",
        "tokenizer_info.prepend_space_in_encode": any(part.get("prepend") == "▁" for part in normalizers),
        "tokenizer_info.strip_space_in_decode": {"type": "Strip", "content": " ", "start": 1, "stop": 0} in decoders,
    }


def _conversation(model: Model) -> Json:
    return {
        **{f"role_templates.{role}": f"{{{role}_message}}" for role in ("user", "assistant", "tool")},
        "messages": [],
        "stop_token_ids": list(model.stop_ids),
        "function_string": "",
        "use_function_calling": False,
    }

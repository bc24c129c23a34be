"""Miniatures of architectures outside the families."""

import json

from support import miniatures, oracles, tokenizers

GPT2 = "hf://openai-community/gpt2@607a30d783dfa663caf39e06633721c8d4cfcd7e"
SIZES = {key: value for key, value in miniatures.SIZES.items() if key.startswith(("num_", "hidden_size", "inter"))}
# Some rows have no token, as in the real ones.
GEMMA = SIZES | {"vocab_size": 1024, "head_dim": 64, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
SLIDING = {"sliding_window": 64, "query_pre_attn_scalar": 64}
GEMMA3 = GEMMA | SLIDING | {"num_hidden_layers": 6}
OTHER = SIZES | {"vocab_size": 800, "bos_token_id": 768, "eos_token_id": 770, "pad_token_id": 768}
TOWER = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28}
CONFIGS = {
    "gemma3_text": GEMMA3,
    "gemma3": {"text_config": GEMMA3, "vision_config": TOWER | {"patch_size": 14}, "mm_tokens_per_image": 4},
    "gemma2": GEMMA | SLIDING,
    "qwen3_moe": OTHER
    | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "norm_topk_prob": True},
    "mixtral": OTHER | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "granite": OTHER | {"embedding_multiplier": 12.0, "residual_multiplier": 0.22, "attention_multiplier": 0.1},
    "olmo2": OTHER,
    "gpt_neox": OTHER | {"num_key_value_heads": 4},
    # llama.cpp ignores this window.
    "starcoder2": OTHER | {"sliding_window": 1024},
    "phi": OTHER | {"num_key_value_heads": 4, "intermediate_size": 1024},
    "mamba": {key: OTHER[key] for key in OTHER if key.endswith(("_id", "vocab_size", "hidden_size", "layers"))},
}
RARER = {
    # Its converter scales matrices.
    "falcon_h1": OTHER
    | {"mamba_d_ssm": 256, "mamba_n_heads": 8, "mamba_d_head": 32, "mamba_d_state": 32, "mamba_chunk_size": 32}
    | {"head_dim": 64, "key_multiplier": 0.39, "attention_in_multiplier": 0.9, "attention_out_multiplier": 0.7}
    | {"ssm_in_multiplier": 0.8, "ssm_out_multiplier": 0.6, "ssm_multipliers": [0.35, 0.5, 0.7, 0.9, 1.1]}
    | {"mlp_multipliers": [0.9, 0.3]},
    # Its converter splits and transposes a matrix.
    "deepseek_v3": OTHER
    | {"num_key_value_heads": 4, "kv_lora_rank": 64, "q_lora_rank": 64, "first_k_dense_replace": 1}
    | {"qk_nope_head_dim": 32, "qk_rope_head_dim": 32, "v_head_dim": 32, "moe_intermediate_size": 64}
    | {"n_routed_experts": 4, "num_experts_per_tok": 2, "n_group": 1, "topk_group": 1, "scoring_func": "sigmoid"},
}


def save_foreign(root, *names):
    """Returns the folders by model type."""
    folders = {name: root / name / "source" for name in names}
    oracles.ask("foreign_models", configs={str(folders[n]): (CONFIGS | RARER)[n] | {"model_type": n} for n in names})
    for name, folder in folders.items():
        files = _gemma_files() if name.startswith("gemma") else miniatures.qwen(2).files
        for file, content in files.items():
            (folder / file).write_text(content if isinstance(content, str) else json.dumps(content))
    return folders


def _gemma_files():
    roles = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    return {
        "tokenizer.json": tokenizers.gemma(),
        "tokenizer_config.json": roles | {"tokenizer_class": "GemmaTokenizer"},
        "chat_template.jinja": tokenizers.GEMMA_TEMPLATE,
    }

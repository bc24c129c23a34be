"""Miniatures of the architectures whose tensors MLX rearranges, as their publishers and as MLX's tools save them."""

import json
from dataclasses import replace

import ml_dtypes  # noqa: F401  (lets safetensors read bfloat16)
import numpy as np
from safetensors.numpy import load_file, save_file

from support import recent
from support.recent import EXPERTS, QWEN3_5, text_model

TWO_LAYERS = {"num_hidden_layers": 2, "rope_theta": 10000.0}
LOCAL_EXPERTS = TWO_LAYERS | {"num_local_experts": 4, "num_experts_per_tok": 2, "rms_norm_eps": 1e-5}
LINEAR_ATTENTION = {key: value for key, value in QWEN3_5.items() if key.startswith(("linear_", "num_hidden"))}
ROUTED = EXPERTS | {"head_dim": 32, "decoder_sparse_step": 1, "mlp_only_layers": [], "norm_topk_prob": True}
ROUTED |= {"rms_norm_eps": 1e-6, "max_position_embeddings": 4096, "tie_word_embeddings": False}
LATENT = {"kv_lora_rank": 32, "q_lora_rank": 64, "qk_nope_head_dim": 32, "qk_rope_head_dim": 16, "v_head_dim": 64}
LATENT |= {"num_key_value_heads": 4, "n_routed_experts": 4, "n_group": 1, "topk_group": 1, "n_shared_experts": 1}
GRANITE = {"logits_scaling": 2.0, "attention_multiplier": 0.2, "embedding_multiplier": 3.0, "residual_multiplier": 0.5}
GRANITE |= {"max_position_embeddings": 4096, "attention_bias": False, "tie_word_embeddings": False}
FALCON = {"mamba_d_ssm": 128, "mamba_n_heads": 4, "mamba_d_head": 32, "mamba_d_state": 16, "mamba_n_groups": 1}
FALCON |= {"mamba_chunk_size": 32, "head_dim": 32, "tie_word_embeddings": False, "key_multiplier": 1.0}
FALCON |= {"embedding_multiplier": 4.0, "lm_head_multiplier": 0.5, "mlp_multipliers": [0.5, 0.25]}
FALCON |= {"attention_in_multiplier": 1.0, "attention_out_multiplier": 0.5, "ssm_in_multiplier": 2.0}
FALCON |= {"ssm_out_multiplier": 0.25, "ssm_multipliers": [0.5, 0.25, 2.0, 1.0, 0.125]}
GPT2 = {"n_embd": 128, "n_head": 4, "n_layer": 2, "n_positions": 512, "n_ctx": 512, "layer_norm_epsilon": 1e-5}
NEOX = {"max_position_embeddings": 512, "layer_norm_eps": 1e-5, "rotary_emb_base": 10000, "rotary_pct": 0.25}
NEOX |= {"intermediate_size": 512, "num_key_value_heads": 4}
HYBRID = {"mamba_n_heads": 8, "mamba_d_head": 32, "mamba_d_state": 16, "mamba_n_groups": 1, "mamba_d_conv": 4}
HYBRID |= {"mamba_chunk_size": 32, "mamba_expand": 2, "mamba_proj_bias": False, "mamba_conv_bias": True}
HYBRID |= {"layer_types": ["mamba", "attention"], "shared_intermediate_size": 256, "position_embedding_type": "nope"}
LIQUID = {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1, "conv_L_cache": 3, "conv_bias": False}
LIQUID |= {"norm_eps": 1e-5, "norm_topk_prob": True, "use_expert_bias": True, "max_position_embeddings": 4096}

SETTINGS = {
    "granitemoehybrid": ("GraniteMoeHybridForCausalLM", LOCAL_EXPERTS | GRANITE | HYBRID),
    "lfm2_moe": ("Lfm2MoeForCausalLM", TWO_LAYERS | EXPERTS | LIQUID),
    "mixtral": ("MixtralForCausalLM", LOCAL_EXPERTS),
    "granitemoe": ("GraniteMoeForCausalLM", LOCAL_EXPERTS | GRANITE),
    "qwen3_moe": ("Qwen3MoeForCausalLM", TWO_LAYERS | ROUTED),
    "qwen3_next": (
        "Qwen3NextForCausalLM",
        TWO_LAYERS | ROUTED | LINEAR_ATTENTION | {"shared_expert_intermediate_size": 64, "partial_rotary_factor": 0.25},
    ),
    "deepseek_v3": (
        "DeepseekV3ForCausalLM",
        TWO_LAYERS | LATENT | {"first_k_dense_replace": 1, "num_experts_per_tok": 2, "moe_intermediate_size": 64},
    ),
    "falcon_h1": ("FalconH1ForCausalLM", TWO_LAYERS | FALCON),
    "gpt2": ("GPT2LMHeadModel", GPT2 | {"num_key_value_heads": 4}),
    "gpt_neox": ("GPTNeoXForCausalLM", TWO_LAYERS | NEOX),
}
NEMOTRON = dict.fromkeys(("attention_bias", "mamba_proj_bias", "mlp_bias", "use_bias"), False)
NEMOTRON |= {"max_position_embeddings": 4096, "conv_kernel": 4, "layer_norm_epsilon": 1e-5, "use_conv_bias": True}
NEMOTRON |= {"n_shared_experts": 1, "n_group": 1, "topk_group": 1, "norm_topk_prob": True}
# With the keys that transformers has defaults for, and MLX has not.
OF_RECENT = {
    **{name: {} for name in ("qwen3_5", "qwen3_5_moe", "gemma3", "gemma4", "gpt_oss")},
    "gemma4_moe": {"num_kv_shared_layers": 0, "use_double_wide_mlp": False},
    "qwen3_vl": {"tie_word_embeddings": False},
    "ministral3": {"rms_norm_eps": 1e-5},
    "nemotron_h_moe": NEMOTRON,
    "lfm2": {"max_position_embeddings": 4096, "conv_bias": False, "block_dim": 128, "block_ffn_dim_multiplier": 1.0},
}
FLOAT32 = {"dtype": "float32", "torch_dtype": "float32"}
NAMES = (*OF_RECENT, *SETTINGS)


def save_originals(root, *names):
    """Returns the folders by name. They are in float32, so that MLX's arithmetic on them rounds next to nothing."""
    folders = recent.save_published(root, {name: _published(name) for name in names})
    for name, folder in folders.items():
        config = json.loads((folder / "config.json").read_text())
        text = config.get("text_config", config)
        text |= OF_RECENT.get(name, {})
        if name.startswith("qwen3") and "vision_config" in config:
            config["vision_config"]["patch_size"] = 16
        (folder / "config.json").write_text(json.dumps(config | {"vocab_size": text["vocab_size"]} | FLOAT32))
        weights = {
            _published_name(name, each): values if values.dtype == np.uint8 else values.astype(np.float32)
            for each, values in load_file(folder / "model.safetensors").items()
        }
        save_file(_with_fused_experts(weights) if name == "qwen3_5_moe" else weights, folder / "model.safetensors")
    return folders


def _published(name):
    if name in OF_RECENT:
        return replace(recent.MAKERS[name](), respelled=False)
    return text_model(SETTINGS[name][0], name, "qwen2", **SETTINGS[name][1])


def _published_name(model, name):
    if model == "gemma3":
        return name.replace("vision_tower.", "vision_tower.vision_model.")
    return name.removeprefix("transformer.") if model == "gpt2" else name


def _with_fused_experts(weights):
    """As Qwen publishes them. transformers saves each expert by itself."""
    fused = {name: values for name, values in weights.items() if ".experts." not in name}
    for block in {name.partition(".experts.")[0] for name in weights if ".experts." in name}:
        gate, up, down = (
            np.stack([weights[f"{block}.experts.{n}.{part}_proj.weight"] for n in range(EXPERTS["num_experts"])])
            for part in ("gate", "up", "down")
        )
        fused |= {f"{block}.experts.gate_up_proj": np.concatenate([gate, up], 1), f"{block}.experts.down_proj": down}
    return fused

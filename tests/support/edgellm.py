"""A miniature of each architecture that Edge-LLM takes, in sizes that its kernels have."""

from dataclasses import replace

from support import recent
from support.recent import FIRST, MAKERS, text_model

DELTA_HEADS = {"linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 1}
TWO_LAYERS = {"num_hidden_layers": 2, "head_dim": 64}
HYBRID = DELTA_HEADS | {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
HYBRID |= {"linear_num_value_heads": 2, "full_attention_interval": 2, "num_attention_heads": 2}


def resized(published, **sizes):
    config = published.config
    changes = {"text_config": config["text_config"] | sizes} if "text_config" in config else sizes
    return replace(published, config=config | changes)


def _text(name, model_type, **settings):
    return text_model(name, model_type, "qwen2", **TWO_LAYERS | settings)


def _with_tower(name, model_type, vision, text):
    published = _text(name, model_type)
    sizes = {key: value for key, value in published.config.items() if key not in ("architectures", "model_type")}
    config = {"architectures": [name], "model_type": model_type, "vision_config": vision, "text_config": sizes | text}
    return replace(
        published, config=config | {"image_token_id": FIRST + 5, "video_token_id": FIRST + 6}, respelled=True
    )


def _qwen2_vl(name, model_type, **vision):
    rope = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [8, 12, 12]}}
    return _with_tower(name, model_type, {"depth": 1, "num_heads": 2} | vision, rope | {"num_attention_heads": 2})


def _muse_glimmer():
    vision = recent.TOWER | {"num_hidden_layers": 1, "pos_emb_height": 4, "pos_emb_width": 4}
    published = _with_tower(
        "MuseGlimmerForConditionalGeneration", "muse_glimmer", vision, {"num_hidden_layers": 4, "sliding_window": 64}
    )
    return replace(published, config=published.config | {"out_hidden_size": 256, "projector_hidden_size": 64})


def _gemma4_unified():
    published = MAKERS["gemma4"]()
    dropped = (*recent.GEMMA4_E2B, "vocab_size_per_layer_input")
    text = {key: value for key, value in published.config["text_config"].items() if key not in dropped}
    text |= {"model_type": "gemma4_unified_text", "use_bidirectional_attention": "vision", "head_dim": 256}
    text |= {"global_head_dim": 256, "num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]}
    config = {"architectures": ["Gemma4UnifiedForConditionalGeneration"], "model_type": "gemma4_unified"}
    return replace(published, config=published.config | config | {"text_config": text, "vision_config": None})


def _language_model(published, name):
    """As a fine-tune has it that was saved without its vision part."""
    files = {file: content for file, content in published.files.items() if "processor" not in file}
    return replace(published, config=published.config["text_config"] | {"architectures": [name]}, files=files)


# The 16-bit kernel takes no fewer than 128 experts, and the 4-bit one any number.
MINIATURES = {
    "qwen3_5_moe": lambda: resized(MAKERS["qwen3_5_moe"](), **HYBRID, moe_intermediate_size=128),
    "qwen3_5": lambda: resized(MAKERS["qwen3_5"](), **HYBRID),
    "qwen3_5_text": lambda: _language_model(MINIATURES["qwen3_5"](), "Qwen3_5ForCausalLM"),
    "qwen3_5_moe_text": lambda: _language_model(
        resized(MAKERS["qwen3_5_moe"](), **HYBRID, num_experts=128), "Qwen3_5MoeForCausalLM"
    ),
    "qwen3_moe": lambda: _text(
        *("Qwen3MoeForCausalLM", "qwen3_moe"),
        num_experts=128,
        num_experts_per_tok=2,
        moe_intermediate_size=128,
        norm_topk_prob=True,
        mlp_only_layers=[0],
    ),
    "qwen3_vl": MAKERS["qwen3_vl"],
    "qwen2_vl": lambda: _qwen2_vl("Qwen2VLForConditionalGeneration", "qwen2_vl", embed_dim=64, hidden_size=128),
    "qwen2_5_vl": lambda: _qwen2_vl(
        "Qwen2_5_VLForConditionalGeneration", "qwen2_5_vl", hidden_size=64, intermediate_size=64, out_hidden_size=128
    ),
    "gemma4": MAKERS["gemma4"],
    "gemma4_text": lambda: _language_model(MAKERS["gemma4"](), "Gemma4ForCausalLM"),
    "gemma4_moe": MAKERS["gemma4_moe"],
    "gemma4_unified": _gemma4_unified,
    "nemotron_h": lambda: resized(
        MAKERS["nemotron_h"](), head_dim=64, mamba_num_heads=4, mamba_head_dim=64, ssm_state_size=64
    ),
    "hunyuan_v1_dense": lambda: _text(
        *("HunYuanDenseV1ForCausalLM", "hunyuan_v1_dense"),
        rope_theta=10000.0,
        rope_scaling={"type": "dynamic", "alpha": 1000.0, "factor": 1.0},
    ),
    "muse_glimmer": _muse_glimmer,
}

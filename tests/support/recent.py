"""Miniatures of the architectures that people convert now. Each config has its publisher's keys, in small sizes."""

import json
from dataclasses import dataclass

from tokenizers import Regex, Tokenizer, pre_tokenizers, processors

from support import oracles, tokenizers
from weightsmith.model.gguf.pre_tokenizers import PRE_TOKENIZERS

SIZES = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2}
TOWER = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 3, "num_attention_heads": 2}
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
FIRST = tokenizers.PLAIN_TOKENS


@dataclass(frozen=True)
class Published:
    config: dict
    files: dict
    respelled: bool = False
    """Its config is as transformers saves it, and so as a fine-tune has it."""


def _template(image, opening="<|im_start|>", closing="<|im_end|>", first=""):
    content = (
        "{% if m['content'] is string %}{{ m['content'] }}{% else %}{% for part in m['content'] %}"
        "{% if part['type'] == 'image' %}" + image + "{% else %}{{ part['text'] }}{% endif %}{% endfor %}{% endif %}"
    )
    return (
        first + "{% for m in messages %}" + opening + "{{ m['role'] }}\n" + content + closing + "\n{% endfor %}"
        "{% if add_generation_prompt %}" + opening + "assistant\n{% endif %}"
    )


def _byte_level(splitting, special, template, **roles):
    """The first special token has the id FIRST."""
    plain = tokenizers.qwen() | {"added_tokens": []} | ({} if "qwen" in splitting else {"normalizer": None})
    plain["model"]["ignore_merges"] = PRE_TOKENIZERS[splitting].ignore_merges
    tokenizer = Tokenizer.from_str(json.dumps(plain))
    split = pre_tokenizers.Split(Regex(PRE_TOKENIZERS[splitting].parts[0]["pattern"]["Regex"]), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(False, use_regex=False)])
    tokenizer.add_special_tokens(special)
    if bos := roles.get("bos_token"):
        tokenizer.post_processor = processors.TemplateProcessing(
            f"{bos} $A", special_tokens=[(bos, tokenizer.token_to_id(bos))]
        )
    files = {"tokenizer.json": tokenizer.to_str(), "chat_template.jinja": template}
    return files | {"tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", **roles}}


def _qwen(model_type, name, text, deepstack=(), **more):
    marks = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>"]
    template = _template("<|vision_start|><|image_pad|><|vision_end|>")
    splitting = "qwen2" if deepstack else "qwen35"
    files = _byte_level(splitting, [*marks, "<|video_pad|>"], template, eos_token="<|im_end|>", pad_token=marks[0])
    files["preprocessor_config.json"] = HALVES | {
        "size": {"longest_edge": 16777216, "shortest_edge": 65536},
        "patch_size": 16,
        "temporal_patch_size": 2,
        "merge_size": 2,
        "processor_class": "Qwen3VLProcessor",
        "image_processor_type": "Qwen2VLImageProcessorFast",
    }
    vision = {"model_type": model_type, "depth": 2, "hidden_size": 64, "intermediate_size": 128, "num_heads": 2}
    vision |= {"out_hidden_size": 128, "num_position_embeddings": 2304, "deepstack_visual_indexes": list(deepstack)}
    kinds = ("vision_start", "vision_end", "image", "video")
    config = {"architectures": [name], "model_type": model_type, "vision_config": vision, "tie_word_embeddings": False}
    config |= {f"{kind}_token_id": FIRST + 3 + number for number, kind in enumerate(kinds)}
    common = {"model_type": f"{model_type}_text", "vocab_size": 800, "eos_token_id": FIRST, "rms_norm_eps": 1e-6}
    return Published(
        config | {"text_config": SIZES | common | {"max_position_embeddings": 262144} | text}, files, **more
    )


QWEN3_5 = {
    "num_hidden_layers": 4,
    "head_dim": 256,
    "attn_output_gate": True,
    "full_attention_interval": 4,
    "layer_types": ["linear_attention"] * 3 + ["full_attention"],
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "mtp_num_hidden_layers": 1,
    "mtp_use_dedicated_embeddings": False,
    "rope_parameters": {"rope_type": "default", "rope_theta": 10000000, "partial_rotary_factor": 0.25}
    | {"mrope_interleaved": True, "mrope_section": [11, 11, 10]},
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
QWEN3_VL = {
    "num_hidden_layers": 3,
    "head_dim": 128,
    "rope_theta": 5000000,
    "rope_scaling": {"rope_type": "default", "mrope_interleaved": True, "mrope_section": [24, 20, 20]},
}


def _gemma_files(special, template, named):
    """The added tokens are in the vocabulary too, and take its last ids."""
    definition = tokenizers.gemma()
    definition["model"]["vocab"] |= {token: 1000 + number for number, token in enumerate(special)}
    tokenizer = Tokenizer.from_str(json.dumps(definition | {"added_tokens": []}))
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>", *special])
    roles = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<unk>"}
    config = roles | named | {"tokenizer_class": "GemmaTokenizer", "extra_special_tokens": named}
    return {"tokenizer.json": tokenizer.to_str(), "tokenizer_config.json": config, "chat_template.jinja": template}


GEMMA = SIZES | {"head_dim": 64, "sliding_window": 64, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}


def _gemma3():
    named = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
    template = _template("<start_of_image>", "<start_of_turn>", "<end_of_turn>", "{{ bos_token }}")
    files = _gemma_files(["<start_of_turn>", "<end_of_turn>", *named.values()], template, named)
    files["preprocessor_config.json"] = HALVES | {
        "image_processor_type": "Gemma3ImageProcessor",
        "processor_class": "Gemma3Processor",
        "image_seq_length": 16,
        "resample": 2,
        "size": {"height": 224, "width": 224},
    }
    files["processor_config.json"] = {"image_seq_length": 16, "processor_class": "Gemma3Processor"}
    text = GEMMA | {
        "model_type": "gemma3_text",
        "vocab_size": 1024,
        "num_hidden_layers": 6,
        "query_pre_attn_scalar": 64,
    }
    vision = {"model_type": "siglip_vision_model", "image_size": 224, "patch_size": 14, "vision_use_head": False}
    config = {
        "architectures": ["Gemma3ForConditionalGeneration"],
        "model_type": "gemma3",
        "boi_token_index": 1002,
        "eoi_token_index": 1003,
        "image_token_index": 1004,
        "mm_tokens_per_image": 16,
        "text_config": text | {"rope_scaling": {"factor": 8.0, "rope_type": "linear"}},
        "vision_config": TOWER | vision,
    }
    return Published(config, files)


def _gemma4(text, **more):
    named = {"boi_token": "<|image>", "eoi_token": "<image|>", "image_token": "<|image|>"}
    named |= {"boa_token": "<|audio>", "eoa_token": "<audio|>", "audio_token": "<|audio|>"}
    template = _template("<|image|>", "<|turn>", "<turn|>", "{{ bos_token }}")
    files = _gemma_files(["<|turn>", "<turn|>", *named.values(), "<|video|>"], template, named)
    images = {"image_processor_type": "Gemma4ImageProcessor", "patch_size": 16, "pooling_kernel_size": 3}
    images |= {"max_soft_tokens": 70, "image_seq_length": 70, "image_mean": [0.0] * 3, "image_std": [1.0] * 3}
    files["processor_config.json"] = {"processor_class": "Gemma4Processor", "image_processor": images}
    common = {
        "model_type": "gemma4_text",
        "vocab_size": 1009,
        "vocab_size_per_layer_input": 1009,
        "final_logit_softcapping": 30.0,
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "global_head_dim": 128,
        "rope_parameters": {
            "full_attention": {"partial_rotary_factor": 0.25, "rope_theta": 1000000.0, "rope_type": "proportional"},
            "sliding_attention": {"rope_theta": 10000.0, "rope_type": "default"},
        },
    }
    config = {
        "architectures": ["Gemma4ForConditionalGeneration"],
        "model_type": "gemma4",
        "boi_token_id": 1002,
        "eoi_token_id": 1003,
        "image_token_id": 1004,
        "audio_token_id": 1007,
        "video_token_id": 1008,
        "audio_config": None,
        "eos_token_id": [2, 1001],
        "text_config": GEMMA | common | text,
        "vision_config": TOWER | {"num_key_value_heads": 2, "head_dim": 32, "position_embedding_size": 256},
    }
    return Published(config, files, **more)


GEMMA4_E2B = {"hidden_size_per_layer_input": 32, "num_kv_shared_layers": 2, "use_double_wide_mlp": True}
GEMMA4_A4B = {"hidden_size_per_layer_input": 0, "attention_k_eq_v": True, "num_global_key_value_heads": 1}
GEMMA4_A4B |= {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 64}


def _gpt_oss():
    marks = ["<|startoftext|>", "<|endoftext|>", "<|return|>", "<|constrain|>", "<|channel|>", "<|start|>", "<|end|>"]
    template = (
        "{% for m in messages %}<|start|>{{ m['role'] }}{% if m['role'] == 'assistant' %}<|channel|>final{% endif %}"
        "<|message|>{{ m['content'] }}{{ '<|return|>' if loop.last and not add_generation_prompt else '<|end|>' }}"
        "{% endfor %}{% if add_generation_prompt %}<|start|>assistant{% endif %}"
    )
    files = _byte_level("gpt-4o", [*marks, "<|message|>", "<|call|>"], template, eos_token="<|return|>")
    yarn = {"rope_type": "yarn", "factor": 32.0, "beta_fast": 32.0, "beta_slow": 1.0, "truncate": False}
    config = SIZES | {
        "architectures": ["GptOssForCausalLM"],
        "model_type": "gpt_oss",
        "vocab_size": 800,
        "head_dim": 64,
        "num_hidden_layers": 2,
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 64,
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
        "experts_per_token": 2,
        "swiglu_limit": 7.0,
        "rope_theta": 150000,
        "rope_scaling": yarn | {"original_max_position_embeddings": 4096},
        "max_position_embeddings": 131072,
        "eos_token_id": FIRST + 2,
        "pad_token_id": FIRST + 1,
        "quantization_config": {
            "quant_method": "mxfp4",
            "modules_to_not_convert": ["model.layers.*.self_attn", "model.layers.*.mlp.router", "lm_head"],
        },
    }
    return Published(config, files)


def text_model(name, model_type, splitting, **settings):
    special = ["<|startoftext|>", "<|im_start|>", "<|im_end|>"]
    template = _template("", first="{{ bos_token }}")
    files = _byte_level(splitting, special, template, bos_token=special[0], eos_token=special[2])
    ids = {"bos_token_id": FIRST, "eos_token_id": FIRST + 2, "pad_token_id": FIRST + 2, "vocab_size": 800}
    return Published(SIZES | ids | {"architectures": [name], "model_type": model_type} | settings, files)


def _nemotron_h(pattern, **settings):
    mamba = {"mamba_num_heads": 8, "mamba_head_dim": 32, "ssm_state_size": 32, "n_groups": 2, "chunk_size": 32}
    layers = {"hybrid_override_pattern": pattern, "num_hidden_layers": len(pattern), "head_dim": 32}
    return text_model("NemotronHForCausalLM", "nemotron_h", "tekken", **mamba, **layers, **settings)


def _ministral3():
    special = ["<s>", "</s>", "[INST]", "[/INST]", "[IMG]", "[IMG_BREAK]", "[IMG_END]", "<pad>"]
    template = _template("[IMG]", "[INST]", "</s>", "{{ bos_token }}")
    files = _byte_level("tekken", special, template, bos_token="<s>", eos_token="</s>", pad_token="<pad>")
    images = {"image_processor_type": "PixtralImageProcessorFast", "patch_size": 14, "size": {"longest_edge": 1540}}
    images |= {"image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]}
    processor = {"processor_class": "PixtralProcessor", "patch_size": 14, "spatial_merge_size": 2}
    files["processor_config.json"] = processor | {"image_processor": images}
    yarn = {"rope_type": "yarn", "type": "yarn", "factor": 16.0, "original_max_position_embeddings": 16384}
    yarn |= {"beta_fast": 32.0, "beta_slow": 1.0, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.1}
    text = {"model_type": "ministral3", "vocab_size": 800, "num_hidden_layers": 2, "head_dim": 128}
    text |= {"rope_parameters": yarn | {"rope_theta": 1000000.0}, "tie_word_embeddings": True}
    vision = {"model_type": "pixtral", "image_size": 1540, "patch_size": 14, "head_dim": 32, "hidden_act": "silu"}
    config = {
        "architectures": ["Mistral3ForConditionalGeneration"],
        "model_type": "mistral3",
        "image_token_index": FIRST + 4,
        "spatial_merge_size": 2,
        "multimodal_projector_bias": False,
        "text_config": SIZES | text | {"bos_token_id": FIRST, "eos_token_id": FIRST + 1},
        "vision_config": TOWER | vision,
    }
    return Published(config, files)


MAKERS = {
    "qwen3_5": lambda: _qwen("qwen3_5", "Qwen3_5ForConditionalGeneration", QWEN3_5),
    "qwen3_5_moe": lambda: _qwen(
        "qwen3_5_moe",
        "Qwen3_5MoeForConditionalGeneration",
        QWEN3_5 | EXPERTS | {"shared_expert_intermediate_size": 64},
    ),
    "qwen3_vl": lambda: _qwen("qwen3_vl", "Qwen3VLForConditionalGeneration", QWEN3_VL, deepstack=[0, 1]),
    "gemma3": _gemma3,
    "gemma4": lambda: _gemma4(GEMMA4_E2B),
    "gemma4_moe": lambda: _gemma4(GEMMA4_A4B, respelled=True),
    "gpt_oss": _gpt_oss,
    "nemotron_h": lambda: _nemotron_h("M-*-"),
    "nemotron_h_moe": lambda: _nemotron_h(
        "ME*E",
        n_routed_experts=4,
        num_experts_per_tok=2,
        routed_scaling_factor=2.5,
        moe_intermediate_size=64,
        moe_shared_expert_intermediate_size=128,
    ),
    "ministral3": _ministral3,
    "lfm2": lambda: text_model(
        *("Lfm2ForCausalLM", "lfm2", "llama-bpe"),
        num_hidden_layers=3,
        full_attn_idxs=[1],
        conv_L_cache=3,
        rope_theta=1000000.0,
        block_ff_dim=384,
        block_auto_adjust_ff_dim=True,
        block_multiple_of=256,
        norm_eps=1e-5,
    ),
    "smollm3": lambda: text_model(
        *("SmolLM3ForCausalLM", "smollm3", "smaug-bpe"),
        num_hidden_layers=4,
        no_rope_layers=[1, 1, 1, 0],
        no_rope_layer_interval=4,
        rope_theta=5000000.0,
    ),
}


def save_recent(root, *names):
    """Returns the folders by name."""
    return save_published(root, {name: MAKERS[name]() for name in names})


def save_published(root, models):
    folders = {name: root / name / "source" for name in models}
    oracles.ask("foreign_models", configs={str(folders[name]): models[name].config for name in models})
    for name, model in models.items():
        (folders[name] / "generation_config.json").unlink(missing_ok=True)
        for file, content in (model.files | ({} if model.respelled else {"config.json": model.config})).items():
            (folders[name] / file).write_text(content if isinstance(content, str) else json.dumps(content))
    return folders

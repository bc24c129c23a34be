"""MiniCPM-V as it is published: one flat config, a tokenizer class of its own, and three models in one file."""

import json

import numpy as np

from support import miniatures, tokenizers

MARKERS = ("<image>", "</image>", "<ref>", "</ref>", "<box>", "</box>", "<quad>", "</quad>", "<slice>", "</slice>")
TOWER = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 3, "num_attention_heads": 2}
# Were any of it imported, the step would fail.
CODE = dict.fromkeys(("configuration_minicpm.py", "modeling_minicpmv.py"), "raise SystemExit('ran the model code')")


def minicpmv(version=2.5, tower=TOWER, **language):
    model = _llama(**language) if version == 2.5 else _qwen(**language)
    queries, dtype = (96, np.float16) if version == 2.5 else (64, miniatures.BF16)
    model.config |= {
        "architectures": ["MiniCPMV"],
        "model_type": "minicpmv",
        "auto_map": {"AutoConfig": "configuration_minicpm.MiniCPMVConfig", "AutoModel": "modeling_minicpmv.MiniCPMV"},
        "version": version,
        "query_num": queries,
        "image_size": 448,
        "patch_size": 14,
        "slice_mode": True,
        "drop_vision_last_layer": False,
        "slice_config": {"max_slice_nums": 9, "patch_size": 14, "model_type": "minicpmv"},
        "vision_config": tower | {"model_type": "idefics2", "image_size": 980, "patch_size": 14},
        "torch_dtype": np.dtype(dtype).name,
    }
    wrapper = "PreTrainedTokenizerFastWrapper"
    own_class = {"tokenizer_class": wrapper, "auto_map": {"AutoTokenizer": [f"modeling_minicpmv.{wrapper}", None]}}
    model.files |= CODE | {"tokenizer_config.json": model.files["tokenizer_config.json"] | own_class}
    weights = {f"llm.{name}": values for name, values in model.weights.items()}
    weights |= _vision_weights(tower, model.config["hidden_size"], queries)
    model.weights = {name: values.astype(np.float32).astype(dtype) for name, values in weights.items()}
    return model


def _llama(tokenizer=None, **changes):
    text = json.dumps(tokenizer or tokenizers.llama3())
    reserved = [token for token in tokenizers.LLAMA3_SPECIAL if "reserved" in token]
    for old, new in zip(reserved, ("<unk>", *MARKERS), strict=False):
        text = text.replace(old, new)
    definition = json.loads(text)
    definition["added_tokens"].insert(0, definition["added_tokens"][0] | {"id": 0, "content": "!"})
    # With no BOS.
    definition["post_processor"] = definition["post_processor"]["processors"][0]
    first = len(definition["model"]["vocab"])
    settings = {"rope_scaling": None, "max_position_embeddings": 8192, "tie_word_embeddings": False}
    model = miniatures.llama32(definition, **settings, eos_token_id=first + 1, **changes)
    model.files["tokenizer_config.json"] |= {"eos_token": "<|end_of_text|>", "pad_token": "!", "unk_token": "<unk>"}
    model.files["generation_config.json"] = {"bos_token_id": first, "eos_token_id": first + 1}
    return model


def _qwen(**changes):
    model = miniatures.qwen(2, tie_word_embeddings=False, **changes)
    added = model.files["tokenizer.json"]["added_tokens"]
    added += [added[0] | {"id": added[-1]["id"] + number, "content": text} for number, text in enumerate(MARKERS, 1)]
    return model


def _vision_weights(tower, output, queries):
    width, inner = tower["hidden_size"], tower["intermediate_size"]
    modules = {"vpm.embeddings.patch_embedding": (width, 3, 14, 14), "vpm.post_layernorm": (width,)}
    for number in range(tower["num_hidden_layers"]):
        layer = {f"self_attn.{part}_proj": (width, width) for part in ("q", "k", "v", "out")}
        layer |= {
            "layer_norm1": (width,),
            "layer_norm2": (width,),
            "mlp.fc1": (inner, width),
            "mlp.fc2": (width, inner),
        }
        modules |= {f"vpm.encoder.layers.{number}.{name}": shape for name, shape in layer.items()}
    modules |= {f"resampler.ln_{part}": (output,) for part in ("q", "kv", "post")}
    modules["resampler.attn.out_proj"] = (output, output)
    shapes = {f"{name}.weight": shape for name, shape in modules.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in modules.items()} | {
        "vpm.embeddings.position_embedding.weight": (4900, width),
        "resampler.query": (queries, output),
        "resampler.kv_proj.weight": (output, width),
        "resampler.attn.in_proj_weight": (3 * output, output),
        "resampler.attn.in_proj_bias": (3 * output,),
        "resampler.proj": (output, output),
    }
    random = np.random.default_rng(1)

    def draw(name, shape):
        noise = random.standard_normal(shape, np.float32)
        if len(shape) == 1:
            return name.endswith("weight") + 0.2 * noise
        return noise * (0.5 if "position" in name else 1.5 / np.sqrt(np.prod(shape[1:])))

    return {name: draw(name, shape) for name, shape in shapes.items()}

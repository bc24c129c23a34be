"""config.json as mlx-lm reads it. Its classes have other defaults than transformers', so nothing is left to those."""

from weightsmith.base.jsonfiles import Json
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.names import HEAD
from weightsmith.model.spec import Spec
from weightsmith.targets.context import within_window
from weightsmith.targets.mlx.support import BITS, GROUP

OTHER_PARTS = ("vision_config", "audio_config")
# transformers' defaults, where mlx-lm has others or none.
DEFAULTS: dict[str, Json] = {
    "gemma4": {"num_kv_shared_layers": 0, "use_double_wide_mlp": False, "final_logit_softcapping": None},
    "qwen3_5": {"head_dim": 256},
    "smollm3": {"rms_norm_eps": 1e-6, "rope_theta": 2000000.0},
}


def mlx_config(config: Json, model: AnyModel, kind: str) -> Json:
    """Takes the checkpoint's config, and returns that of its language model in MLX."""
    config = {key: value for key, value in config.items() if key not in OTHER_PARTS}
    if isinstance(model.spec, Spec):
        # It can slide a window only in some of the layers.
        config["max_position_embeddings"] = within_window(model.spec)
    else:
        config = _of_another(config, is_tied=not any(name.endswith(HEAD) for name in model.tensors))
    quantization = {"group_size": GROUP, "bits": BITS[kind], "mode": "affine"}
    types = {"dtype": "bfloat16", "torch_dtype": "bfloat16"}
    return config | types | {"quantization": quantization, "quantization_config": quantization}


def _of_another(config: Json, *, is_tied: bool) -> Json:
    model_type = config["model_type"]
    text = config.get("text_config") or config
    if model_type == "smollm3" and (rope := text.get("rope_parameters")):
        text = text | {
            "rope_theta": rope["rope_theta"],
            "rope_scaling": {k: v for k, v in rope.items() if k != "rope_theta"},
        }
    defaults = next(values for name, values in DEFAULTS.items() if model_type.startswith(name))
    text = defaults | text | _of_full_attention(text) | {"tie_word_embeddings": is_tied}
    if "text_config" in config:
        return config | {"text_config": text, "vocab_size": text["vocab_size"], "tie_word_embeddings": is_tied}
    # mlx-lm knows Qwen3.5's language model only by the whole model's type.
    return text | {"model_type": model_type.removesuffix("_text") if model_type.startswith("qwen") else model_type}


def _of_full_attention(text: Json) -> Json:
    """transformers saves Gemma 4's sizes for each such layer, and mlx-lm reads its publisher's keys."""
    own: Json = next(iter((text.get("per_layer_config") or {}).values()), {})
    names = {"head_dim": "global_head_dim", "num_key_value_heads": "num_global_key_value_heads"}
    return {names[key]: value for key, value in own.items() if key in names}

"""What each key of a TensorRT-LLM checkpoint's config.json may be."""

from pathlib import Path

from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.checks.config_keys import check_config_keys
from weightsmith.evaluate.formats.trtllm.reader import LLAMA3_DEFAULTS, MODEL_TYPES, WEIGHT_ONLY_BITS
from weightsmith.model.native import Model
from weightsmith.model.rope import ORIGINAL_CONTEXT
from weightsmith.records.verdict import Verdict

# The reader turns these into transformers' settings, or decodes the tensors by them.
ELSEWHERE = {
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "head_size"),
    *("num_key_value_heads", "max_position_embeddings", "norm_epsilon", "hidden_act", "attn_bias"),
    *("position_embedding_type", "rotary_base", ORIGINAL_CONTEXT),
    *(f"longrope_scaling_{which}_factors" for which in ("short", "long")),
    *(f"rotary_scaling.{key}" for key in LLAMA3_DEFAULTS),
    *(f"quantization.{key}" for key in ("has_zero_point", "pre_quant_scale")),
}


def check_keys(folder: Path, stated: Json, model: Model, verdict: Verdict) -> None:
    """Checks that each key of the config has a value that is right for this model, and that none is unknown."""
    family, ranks = model.spec.family.model_type, len(list(folder.glob("rank*.safetensors")))
    runs_as, rope = "llama" if family == "mistral" else family, model.spec.rope
    allowed = {
        "architecture": [name for name, model_type in MODEL_TYPES.items() if model_type == runs_as],
        "qwen_type": [family],
        "mlp_bias": [False],
        "dtype": ["float16", "bfloat16"],
        "logits_dtype": ["float32"],
        **{f"rotary_scaling.{key}": [rope.kind] for key in ("type", "rope_type")},
        **{f"rotary_scaling.{key}": [value] for key, value in rope.scaling.items() if key not in LLAMA3_DEFAULTS},
        "rotary_scaling": [None],
        "use_parallel_embedding": [False],
        "embedding_sharding_dim": [0],
        **{f"mapping.{key}": [ranks] for key in ("world_size", "tp_size")},
        "mapping.pp_size": [1],
        "quantization.quant_algo": [None, *WEIGHT_ONLY_BITS, "W4A16_AWQ"],
        "quantization.group_size": [64, 128],
        **{key: [value] for key, value in model.marks.items()},
    }
    check_config_keys("config.json", stated, allowed, ELSEWHERE, verdict)

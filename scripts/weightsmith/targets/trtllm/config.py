"""A checkpoint's config.json. It states every setting, since TensorRT-LLM's defaults are GPT-2's."""

from weightsmith.base.jsonfiles import Json
from weightsmith.model.rope import ORIGINAL_CONTEXT
from weightsmith.model.spec import Spec, size_config
from weightsmith.targets.context import within_window
from weightsmith.targets.trtllm.support import FAMILIES

QUANT_ALGORITHMS = {"int8": "W8A16", "int4": "W4A16"}


def checkpoint_config(spec: Spec, dtype: str, kind: str, ranks: int, group: int | None) -> Json:
    """Returns the config. `group` is None unless the matrices are stored in 4-bit groups."""
    grouped = {"quant_algo": "W4A16_AWQ", "group_size": group, "has_zero_point": False, "pre_quant_scale": True}
    return {
        **FAMILIES[spec.model_type]["config"],
        "dtype": dtype,
        "logits_dtype": "float32",
        **size_config(spec),
        "head_size": spec.head_dim,
        "max_position_embeddings": within_window(spec),
        "norm_epsilon": spec.norm_eps,
        **_rope(spec),
        "use_parallel_embedding": False,
        "embedding_sharding_dim": 0,
        "mapping": {"world_size": ranks, "tp_size": ranks, "pp_size": 1},
        "quantization": grouped if group else {"quant_algo": QUANT_ALGORITHMS.get(kind)},
    }


def _rope(spec: Spec) -> Json:
    rope = spec.rope
    keys: Json = {"position_embedding_type": "rope_gpt_neox", "rotary_base": rope.theta, "rotary_scaling": None}
    if rope.kind == "longrope":
        lists = {f"longrope_scaling_{which}_factors": rope.scaling[f"{which}_factor"] for which in ("short", "long")}
        keys |= {"position_embedding_type": "long_rope", ORIGINAL_CONTEXT: rope.scaling[ORIGINAL_CONTEXT], **lists}
    elif rope.kind != "default":
        # Versions differ in the key that they look at first.
        keys["rotary_scaling"] = {"type": rope.kind, "rope_type": rope.kind, **rope.scaling}
    return keys

"""Which models TensorRT Edge-LLM computes rightly, told from their configs. Needs no numpy, so the host can plan.

Its exporter reads any unknown architecture as a Llama and skips the tensors that it can't place, without a word. It
also leaves its kernels' limits to the engine's build. So both are stated here, for a refusal before any long step.
"""

from pathlib import Path
from typing import Any

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.model.description import Description
from weightsmith.model.tables import by_model_type

# A test holds these against the pinned exporter's own tables.
MODEL_TYPES = tuple(by_model_type(Path(__file__).with_suffix(".jsonl")))
# Only their layers can slide a window, or use another activation than SiLU.
OWN_LAYERS = ("gemma4", "muse_glimmer")
RUNTIME = "TensorRT Edge-LLM"
REMEDY = "Ask for another builder, such as engine-llamacpp-q4_k_m"
# The one size that its 4-bit kernels are compiled for. Its exporter and its builder take any other without a word.
GROUP = 128
SIZE_KEYS = ("hidden_size", "num_attention_heads", "vocab_size")
ROPE_TYPES = ("default", "mrope", "llama3", "proportional")
HEAD_SIZES = (64, 128, 256, 512)
MAMBA_SIZES = (64, 80, 128, 256)
DELTA_HEAD_SIZE = 128
FLOAT16_EXPERT_COUNTS, MOST_FLOAT16_EXPERTS_A_TOKEN = (128, 256), 8


def refuse_inexpressible(spec: Description, kind: str) -> None:
    """Raises where Edge-LLM lacks the architecture, would compute it wrongly, or has no kernel for its sizes."""
    if spec.model_type not in MODEL_TYPES or spec.embeds:
        raise UserError(f"config.json: {RUNTIME} has no {spec.model_type}. {REMEDY}.")
    text = spec.config.get("text_config") or spec.config
    if unstated := [key for key in SIZE_KEYS if not text.get(key)]:
        raise UserError(f"config.json: {RUNTIME} needs `{unstated[0]}`, which is left to a default. {REMEDY}.")
    if fault := _first(_layer_faults(spec, text)):
        raise UserError(f"config.json: {RUNTIME} can't express {fault} in a {spec.model_type} model. {REMEDY}.")
    faults = {"fp16": _first(_float16_faults(text)), "int4": _first(_int4_faults(text))}
    if faults[kind]:
        other = "".join(f", or for engine-edgellm-{each}" for each, fault in faults.items() if not fault)
        raise UserError(f"{RUNTIME}'s {faults[kind]}. {REMEDY}{other}.")


def rope_of(text: Json) -> Json:
    """Returns a language model's rope settings, whichever of transformers' spellings its config has."""
    rope: Json = text.get("rope_parameters") or text.get("rope_scaling") or {}
    return rope


def head_size(text: Json) -> int:
    """Returns the size of an attention head, which a config may leave to be derived."""
    return int(text.get("head_dim") or text["hidden_size"] // text["num_attention_heads"])


def _first(faults: dict[str, Any]) -> str | None:
    return next((fault for fault, applies in faults.items() if applies), None)


def _layer_faults(spec: Description, text: Json) -> dict[str, Any]:
    rope = rope_of(text)
    ropes = [each for each in rope.values() if isinstance(each, dict)] or [rope]
    # Hunyuan's `alpha` only changes the base, and the export is given that base.
    rope_types = [each.get("rope_type", "default") for each in ropes if not each.get("alpha")]
    is_plain, activation = not spec.model_type.startswith(OWN_LAYERS), text.get("hidden_act", "silu")
    delta_sizes = {text.get(f"linear_{part}_head_dim", DELTA_HEAD_SIZE) for part in ("key", "value")}
    mamba_sizes = {text.get(key, MAMBA_SIZES[0]) for key in ("mamba_head_dim", "ssm_state_size")}
    has_mamba_experts = "E" in text.get("hybrid_override_pattern", "") or "moe" in text.get("layers_block_type", ())
    return {
        **{f"{each} rope scaling": each not in ROPE_TYPES for each in rope_types},
        f"a head_dim of {head_size(text)}": head_size(text) not in HEAD_SIZES,
        "a sliding window": is_plain and spec.sliding_window,
        "biases": text.get("mlp_bias") or (text.get("attention_bias") and not spec.model_type.startswith("qwen2")),
        f"the activation {activation}": is_plain and activation != "silu",
        f"linear attention with heads of another size than {DELTA_HEAD_SIZE}": delta_sizes != {DELTA_HEAD_SIZE},
        f"Mamba heads or states of other sizes than {MAMBA_SIZES}": not mamba_sizes.issubset(MAMBA_SIZES),
        "experts, unless NVIDIA's own tools have made them NVFP4,": has_mamba_experts,
        "experts whose weights do not sum to 1": spec.model_type == "qwen3_moe" and not text.get("norm_topk_prob"),
    }


def _experts(text: Json) -> int:
    return int(text.get("num_experts") or text.get("num_local_experts") or 0)


def _float16_faults(text: Json) -> dict[str, Any]:
    # Gemma's experts are exported as plain matmuls.
    if not _experts(text) or "enable_moe_block" in text:
        return {}
    kernel, chosen = "16-bit kernel for experts", text.get("num_experts_per_tok", 0)
    return {
        f"{kernel} takes 128 or 256 of them, and this model has {_experts(text)}": (
            _experts(text) not in FLOAT16_EXPERT_COUNTS
        ),
        f"{kernel} takes up to {MOST_FLOAT16_EXPERTS_A_TOKEN} for a token, and this model uses {chosen}": (
            chosen > MOST_FLOAT16_EXPERTS_A_TOKEN
        ),
        f"{kernel} needs a hidden size that is a multiple of 128, and experts that are a multiple of 64 wide": (
            text["hidden_size"] % 128 or text.get("moe_intermediate_size", 0) % 64
        ),
    }


def _int4_faults(text: Json) -> dict[str, Any]:
    inner = "moe_intermediate_size" if _experts(text) else "intermediate_size"
    row_lengths = (text["hidden_size"], text.get(inner, 0), text["num_attention_heads"] * head_size(text))
    return {
        "4-bit kernel for experts leaves out Gemma's scale for each expert": text.get("enable_moe_block"),
        **{
            f"4-bit kernels need rows that are a multiple of {GROUP} long, and this model has rows of {n}": n % GROUP
            for n in row_lengths
        },
    }

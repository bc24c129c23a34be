"""The publishers' names for the tensors that MLX renames."""

import re
from collections.abc import Collection

from weightsmith.base.jsonfiles import Json
from weightsmith.sources.mlx.matrices import NUMBERED

# A pattern and its replacement. They are applied in order.
Renamings = tuple[tuple[str, str], ...]

HEAD = (r"^language_model\.lm_head\.", "lm_head.")
ALL_IN_MODEL = (HEAD, (r"^language_model\.model\.", "language_model."), (r"^(?!lm_head\.)", "model."))
# By the whole model's type. MLX keeps a vision model's decoder in `language_model`, and has nothing in `model`.
VISION_MODELS: dict[str, Renamings] = {
    **dict.fromkeys(
        ("qwen3_5", "qwen3_5_moe", "qwen3_vl", "qwen3_vl_moe", "glm4v", "glm4v_moe"),
        ((r"^vision_tower\.", "visual."), *ALL_IN_MODEL),
    ),
    **dict.fromkeys(("qwen2_vl", "qwen2_5_vl"), ((r"^vision_tower\.", "visual."), (r"^language_model\.", ""))),
    **dict.fromkeys(("gemma4", "gemma4_unified"), ALL_IN_MODEL),
    **dict.fromkeys(("idefics3", "smolvlm"), (HEAD, (r"^language_model\.", "text_model."), *ALL_IN_MODEL)),
    "lfm2_vl": ((r"^vision_tower\.(vision_model\.)?", "vision_tower.vision_model."), *ALL_IN_MODEL),
}
PIXTRAL_TOWER = (r"^vision_tower\.vision_model\.(?=transformer|patch_conv|ln_pre)", "vision_tower.")
# By the decoder's type: what shows that MLX has saved it, and what it has renamed.
DECODERS: dict[str, tuple[str, Renamings]] = {
    **dict.fromkeys(("gpt2", "gptj"), (r"^model\.h\.", ((r"^model\.(transformer\.)?", "transformer."),))),
    "gpt_neox": (
        r"^model\.h\.",
        ((r"^model\.embed_out\.", "embed_out."), (r"^model\.h\.", "model.layers."), (r"^model\.", "gpt_neox.")),
    ),
    "lfm2_moe": (
        r"\.switch_mlp\.",
        tuple((rf"\.feed_forward\.{in_mlx}\.", f".feed_forward.{own}.") for in_mlx, own in NUMBERED.items()),
    ),
    **dict.fromkeys(("bailing_moe", "bailing_hybrid"), (r"\.switch_mlp\.", ((r"\.gate\.gate_proj\.", ".gate."),))),
    "exaone_moe": (r"\.switch_mlp\.", ((r"\.gate\.(?=e_score_correction_bias)", "."),)),
    "laguna": (r"\.switch_mlp\.", ((r"\.gate\.proj\.", ".gate."), (r"\.gate\.(?=e_score_corr)", ".experts."))),
    "kimi_linear": (
        r"\.q_conv\.conv\.",
        (
            (r"\.([qkv])_conv\.conv\.", r".\1_conv1d."),
            (r"\.mlp\.(?=e_score_correction_bias)", ".mlp.gate."),
            (r"\.mlp\.(?=switch_mlp|shared_experts|gate\.)", ".block_sparse_moe."),
        ),
    ),
    "step3p5": (
        r"\.switch_mlp\.",
        ((r"\.mlp\.(switch_mlp|gate)\.(?=\w+_proj|gate\.|router_bias)", ".moe."), (r"\.mlp\.(?=share_expert)", ".")),
    ),
}


def published_names(names: Collection[str], config: Json, decoder_type: str) -> dict[str, str]:
    """Returns the publisher's name for each of MLX's, changed or not."""
    renamings: Renamings = (PIXTRAL_TOWER,)
    is_in_mlx_order = not any(name.startswith(("model.", "lm_head.")) for name in names)
    if is_in_mlx_order and any(name.startswith("language_model.") for name in names):
        renamings += VISION_MODELS.get(config["model_type"], ())
    if decoder_type in DECODERS and any(re.search(DECODERS[decoder_type][0], name) for name in names):
        renamings += DECODERS[decoder_type][1]
    published = {name: name for name in names}
    for pattern, replacement in renamings:
        published = {name: re.sub(pattern, replacement, latest) for name, latest in published.items()}
    return published

"""What libmtmd calls the parts of MiniCPM-V's projector."""

from pathlib import Path

from weightsmith.model.vision import LAYERS, PATCHES

VERSIONS = {"2.5": 2, "2.6": 3}
POSITIONS_A_SIDE = 70
SINUSOIDS = "resampler.pos_embed_k"
PROJECTOR_PREFIX = "mmproj-"
MODULES = {
    PATCHES: "v.patch_embd",
    "vpm.embeddings.position_embedding": "v.position_embd",
    "vpm.post_layernorm": "v.post_ln",
    "resampler.kv_proj": "resampler.kv",
    "resampler.attn.out_proj": "resampler.attn.out",
}
IN_A_LAYER = {
    **{f"self_attn.{name}_proj": f"attn_{name}" for name in ("q", "k", "v", "out")},
    "layer_norm1": "ln1",
    "layer_norm2": "ln2",
    "mlp.fc1": "ffn_up",
    "mlp.fc2": "ffn_down",
}


def projector_kind(model_kind: str) -> str:
    """Returns the projector's type: float16 beside a quantised model, since it is small and seldom run."""
    return model_kind if model_kind in ("f32", "bf16") else "f16"


def projector_file(kind: str) -> str:
    """Returns the projector's file name within an artifact."""
    return f"{PROJECTOR_PREFIX}{kind}.gguf"


def find_projector(folder: Path) -> Path | None:
    """Returns the folder's projector of any type, if it has one."""
    return next(folder.glob(projector_file("*")), None)


def projector_names(name: str) -> list[str]:
    """Returns libmtmd's names for a tensor: several where its rows are cut into equal parts."""
    module, _, part = name.rpartition(".")
    if part.startswith("in_proj_"):
        return [f"{module}.{third}.{part.removeprefix('in_proj_')}" for third in "qkv"]
    if name.startswith(LAYERS):
        layer, inner = module.removeprefix(f"{LAYERS}.").split(".", 1)
        return [f"v.blk.{layer}.{IN_A_LAYER[inner]}.{part}"]
    return [f"{name}.weight" if part == "proj" else f"{MODULES.get(module, module)}.{part}"]

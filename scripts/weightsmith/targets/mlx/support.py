"""The architectures that can be written for mlx-lm, and what it can't express. Needs no numpy."""

from pathlib import Path

from weightsmith.model.description import Description
from weightsmith.model.families import BY_MODEL_TYPE
from weightsmith.model.grid import Grid
from weightsmith.model.spec import Spec
from weightsmith.model.tables import by_model_type
from weightsmith.targets.refusals import has_own_attention_factor, refuse_any

RUNTIME = "mlx-lm"
FAMILIES = ("llama", "mistral", "phi3", "qwen2", "qwen3")
MODEL_TYPES = (
    *(name for name in FAMILIES if name in BY_MODEL_TYPE),
    *by_model_type(Path(__file__).with_suffix(".jsonl")),
)
BITS = {"int4": 4, "int8": 8}
# mlx-lm's own default.
GROUP = 64


def grid_of(kind: str) -> Grid:
    """Returns MLX's affine grid. It computes in the scales' type, and bfloat16 does not overflow."""
    return Grid(GROUP, "bfloat16", BITS[kind], offset="minimum")


def refuse_inexpressible(spec: Description, kind: str, options: object) -> None:
    """Refuses a family's model with a setting that mlx-lm would drop without a word."""
    if not isinstance(spec, Spec):
        return
    rope, family = spec.rope, spec.model_type
    has_own_heads = spec.head_dim * spec.heads != spec.hidden_size
    faults = {
        "a head size of its own": has_own_heads and family in ("phi3", "qwen2"),
        "biases": spec.biased and family == "qwen3",
        "a partial rotary embedding": rope.width != spec.head_dim and family != "phi3",
        f"{rope.kind} rope scaling": rope.kind not in ("default", "longrope") and family == "phi3",
        "LongRoPE": rope.kind == "longrope" and family != "phi3",
        "LongRoPE beside a sliding window": rope.kind == "longrope" and spec.sliding_window,
        "LongRoPE's attention factor": has_own_attention_factor(spec),
        "these settings of YaRN": rope.kind == "yarn" and rope.scaling.keys() & {"attention_factor", "truncate"},
    }
    refuse_any(RUNTIME, faults, spec)

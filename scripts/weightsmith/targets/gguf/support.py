"""Which models llama.cpp can run as they are. Needs no numpy, so the host can plan with it."""

from weightsmith.model.rope import ORIGINAL_CONTEXT
from weightsmith.model.spec import Spec
from weightsmith.targets.context import within_window
from weightsmith.targets.refusals import inexpressible

UPSTREAM_CONVERTER = "convert_hf_to_gguf.py of llama.cpp"
YARN_DEFAULTS = {"beta_fast": 32.0, "beta_slow": 1.0}


def longest_context(spec: Spec) -> int:
    """Returns the context, cut to any sliding window. llama.cpp has no sliding window for any of the families."""
    return within_window(spec)


def refuse_inexpressible(spec: Spec) -> None:
    """Refuses a family's model with a setting that llama.cpp would ignore or get wrong."""
    if fault := _fault(spec):
        raise inexpressible("llama.cpp", fault, spec)


def _fault(spec: Spec) -> str | None:
    rope, family = spec.rope, spec.family
    if rope.kind not in family.gguf_rope_kinds:
        return f"{rope.kind} rope scaling"
    if rope.kind == "yarn":
        own = [key for key, value in rope.scaling.items() if YARN_DEFAULTS.get(key) != value]
        if unusual := sorted(set(own) - {"factor", ORIGINAL_CONTEXT}):
            return f"yarn rope scaling with its own {', '.join(unusual)}"
    if not family.gguf_own_head_dim and spec.heads * spec.head_dim != spec.hidden_size:
        return f"a head_dim of {spec.head_dim}"
    if family.gguf_architecture == "qwen3" and spec.biased:
        return "attention_bias"
    return None

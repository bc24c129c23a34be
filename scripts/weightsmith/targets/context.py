"""Where an artifact's context ends before the model's, since its runtime would go wrong. Needs no numpy."""

from weightsmith.model.description import Description
from weightsmith.model.spec import Spec


def within_window(spec: Spec) -> int:
    """Returns the context for a runtime that ignores a sliding window. A text that short has no token outside it."""
    return spec.sliding_window or spec.context


def cut_context_notes(runtime: str, spec: Description, longest: int | None) -> list[str]:
    """Returns the note that the artifact's context ends before the model's, if it does."""
    if longest is None or longest == spec.context:
        return []
    reason = (
        "ignores this model's sliding window"
        if longest == spec.sliding_window
        else "does not switch to LongRoPE's long factors as the source does"
    )
    return [f"The context ends at {longest:,} tokens, and not at the source's {spec.context:,}: {runtime} {reason}."]

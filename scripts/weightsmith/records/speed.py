"""A measured speed, as a step notes it and eval.json has it."""

from typing import TypedDict


class Speed(TypedDict, total=False):
    """A CPU runtime states `threads`, and an engine `peak_memory_bytes`."""

    tokens_per_second: float
    threads: int
    peak_memory_bytes: int
    hardware: str
    measured_at: str
    draft_acceptance: float
    """Of the drafted tokens, the share that was kept."""
    busy_share: float
    """Of the processor's time, what other programs took meanwhile."""

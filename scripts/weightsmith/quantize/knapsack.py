"""Picks one choice for each item, to lose the least within a size."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Choice:
    name: str
    size: int
    loss: float


def least_loss(choices: Mapping[str, Sequence[Choice]], size: int) -> dict[str, Choice]:
    """Returns each item's choice. From the smallest, it keeps taking the step that fits and gains most a byte."""
    chosen = {item: min(own, key=lambda choice: (choice.size, choice.loss)) for item, own in choices.items()}
    left = size - sum(choice.size for choice in chosen.values())
    while steps := [
        ((now.loss - other.loss) / max(other.size - now.size, 1), item, other)
        for item, now in chosen.items()
        for other in choices[item]
        if other.loss < now.loss and other.size - now.size <= left
    ]:
        _, item, better = max(steps, key=lambda step: step[0])
        left -= better.size - chosen[item].size
        chosen[item] = better
    return chosen

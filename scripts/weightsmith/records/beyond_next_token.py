"""The figures that look further than the next token: whole greedy answers, and the KL far into a long text."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GreedyMatch:
    """How long an artifact's greedy answers stay with the source's."""

    prompts: int
    same: int
    """The answers that are the source's to their end."""
    tokens: float
    """The mean number of tokens before the first one that differs."""
    source_tokens: float
    """The mean length of the source's answers, which is the most that `tokens` can be."""

    def in_words(self) -> str:
        """Returns it as a sentence about the artifact."""
        return (
            f"Its greedy answers stay with the source's for {self.tokens:.0f} of {self.source_tokens:.0f} tokens on "
            f"average, and {self.same} of {self.prompts} are the same throughout."
        )


@dataclass(frozen=True)
class KlAtPositions:
    """The mean KL divergence over the positions from `start` up to `end` of one long text."""

    start: int
    end: int
    mean_kl: float

"""known-answers.json: what a GGUF predicts on a PC, for a bundle to hold its board against."""

from dataclasses import dataclass

KNOWN_ANSWERS = "known-answers.json"


@dataclass(frozen=True)
class KnownRow:
    prompt: list[int]
    ids: list[int]
    """The likeliest next tokens."""
    probabilities: list[float]


@dataclass(frozen=True)
class KnownSet:
    least_context: int
    """With LongRoPE, llama.cpp computes otherwise once it has allocated this many tokens."""
    rows: list[KnownRow]
    most_kl: dict[str, float]
    """By the type of the KV cache."""


@dataclass(frozen=True)
class KnownAnswers:
    format_version: int
    sets: list[KnownSet]

    def for_context(self, context: int) -> KnownSet:
        """Returns the answers of a server with this context."""
        return max((each for each in self.sets if each.least_context <= context), key=lambda each: each.least_context)

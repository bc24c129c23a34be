"""What the gate has measured of speculative decoding."""

from dataclasses import dataclass

KINDS = {"mtp": "its MTP layers", "ngram": "n-grams", "model": "its draft model"}


@dataclass(frozen=True)
class Drafting:
    kind: str
    drafted_tokens: int
    accepted_tokens: int
    tokens_per_second: float
    tokens_per_second_without: float
    hardware: str

    @property
    def acceptance(self) -> float:
        """Returns the share of the drafted tokens that were kept."""
        return self.accepted_tokens / self.drafted_tokens if self.drafted_tokens else 0.0

    def in_words(self) -> str:
        """Returns a sentence with all the figures."""
        accepted = f"{self.acceptance:.0%} of {self.drafted_tokens} drafted tokens were accepted"
        return (
            f"Drafting with {KINDS.get(self.kind, self.kind)}, {accepted}, and {self.hardware} made "
            f"{self.tokens_per_second:.1f} tokens a second, against {self.tokens_per_second_without:.1f} without."
        )

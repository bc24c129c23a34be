"""options.eval."""

from dataclasses import dataclass

from weightsmith.records.options import option


@dataclass(frozen=True)
class EvalOptions:
    enabled: bool = option("Write false to skip the gate.", True)
    text: str | None = option("The path of a text or JSON Lines file to evaluate on.", role="text")
    tokens: int = option("The most tokens of the text to evaluate on.", 4096, minimum=64)
    max_kl: float | None = option("The highest mean KL divergence from the source that passes.", minimum=0)
    min_top1: float | None = option("The lowest top-1 agreement that passes, from 0 to 1.", minimum=0, maximum=1)
    max_perplexity_ratio: float | None = option(
        "The highest perplexity that passes, as a multiple of the source's.", exclusiveMinimum=0
    )

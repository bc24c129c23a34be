"""How long a text must be to show whether a runtime computes a model's graph rightly."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

# A fault in the wiring shows from the first few tokens on. llama.cpp needs 32 for a product in float32.
NEAR_TOKENS = 64
# A sample keeps the logits of its first positions, and then those of one in so many.
ALL_KEPT, FAR_STRIDE = 128, 8
# The numbers in a config that count something else than tokens.
NO_SPAN = re.compile(r"(hidden|intermediate|vocab|state)_size|heads?$|layers?$|experts?|_ids?$|dim|rank|^n_embd|^d_")


def stated_spans(config: Any, key: str = "") -> Iterator[int]:
    """Yields each number in a config that may count tokens, as a sliding window or a chunk of attention does."""
    if isinstance(config, dict):
        for name, value in config.items():
            yield from stated_spans(value, str(name))
    elif isinstance(config, list | tuple):
        for value in config:
            yield from stated_spans(value, key)
    elif type(config) is int and not NO_SPAN.search(key):
        yield config


def tokens_to_show(spans: Iterable[int], most: int) -> int:
    """Returns a length of text whose second half lies past each of the spans that `most` tokens can pass at all."""
    return min(max([NEAR_TOKENS, *(2 * span for span in spans if span < most)]), most)

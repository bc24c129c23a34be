"""Says where two tokenizers part."""

from collections.abc import Mapping
from itertools import zip_longest

TokenIds = Mapping[str, list[int]]


def differing(expected: TokenIds, found: TokenIds) -> list[str]:
    """Returns the texts that get other ids."""
    return [text for text, ids in expected.items() if found[text] != ids]


def describe(text: str, expected: TokenIds, found: TokenIds, runtime: str) -> str:
    """Returns a sentence that shows both sides' ids from their first difference in the text."""
    pairs = zip_longest(expected[text], found[text])
    first = next(index for index, (wanted, given) in enumerate(pairs) if wanted != given)
    shown = slice(first, first + 8)
    return (
        f"On {text[:60]!r}, from token {first} on, the source gives {expected[text][shown]} "
        f"and {runtime} gives {found[text][shown]}."
    )

"""Finds the pre-tokenizer of llama.cpp that splits texts as a tokenizer does, however that spells its patterns."""

import json
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise, product
from typing import Any

import tokenizers

from weightsmith.base.jsonfiles import Json
from weightsmith.model.gguf.pre_tokenizers import PRE_TOKENIZERS, RECENT
from weightsmith.model.tokenizer import Tokenizer

# Every pair and triple of these is split, so that each rule meets each neighbour.
ASCII_FRAGMENTS = ("ab", "Cd", "'s", "1", "2345", " ", "  ", "\n", "\r\n", "\t", ".", "/", "(", "$", "`", "_")
OTHER_FRAGMENTS = ("é", "e\u0301", "Привет", "नमस्ते", "你好", "かな", "안녕", "٣", "½", "。", "…", "\u00a0", "🙂")
LONG_RUNS = ("1234567 IT'S we'll", " " * 37 + "a", "a\n\n\n  b?!\n\n", "<a>=b^c|~d+e", "IMGIMGABZ")


@dataclass(frozen=True)
class Splitting:
    name: str
    is_exact: bool
    """Otherwise it agrees on ASCII alone."""


@cache
def probe_texts(*, ascii_only: bool) -> list[str]:
    """Returns short texts in which each splitting rule meets each kind of neighbour."""
    texts = [*map("".join, product(ASCII_FRAGMENTS, repeat=3)), *LONG_RUNS]
    others = product(("", " ", "a", "1", ".", *OTHER_FRAGMENTS), OTHER_FRAGMENTS, ("", " a", "B", "1", "."))
    return texts if ascii_only else [*texts, *map("".join, others)]


def matching_splitting(tokenizer: Tokenizer) -> Splitting | None:
    """Returns the pre-tokenizer that cuts the probe texts alike, or failing that the ASCII ones, or None."""
    own, ignores_merges = _splitter(tokenizer.definition["pre_tokenizer"]), _ignores_merges(tokenizer)
    if own is None:
        return None
    names = sorted(
        PRE_TOKENIZERS, key=lambda name: (name in RECENT, PRE_TOKENIZERS[name].ignore_merges != ignores_merges)
    )
    for is_exact, joinable in product((True, False), (None, _joinable_pairs(tokenizer))):
        wanted = {text: _cuts(own, text, joinable) for text in probe_texts(ascii_only=not is_exact)}
        for name in names:
            known = _splitter(PRE_TOKENIZERS[name].definition())
            if all(_cuts(known, text, joinable) == cuts for text, cuts in wanted.items()) and (
                PRE_TOKENIZERS[name].ignore_merges == ignores_merges or _merges_reach_every_token(tokenizer)
            ):
                return Splitting(name, is_exact)
    return None


def _joinable_pairs(tokenizer: Tokenizer) -> set[tuple[str, str]]:
    """A cut between any other two characters changes no id. Falcon makes such cuts, and llama.cpp leaves them out."""
    return {pair for token in tokenizer.definition["model"]["vocab"] for pair in pairwise(token)}


def _cuts(splitter: Any, text: str, joinable: set[tuple[str, str]] | None) -> tuple[str, list[int]]:
    """The text in the vocabulary's alphabet, and where its pieces end."""
    pieces = [piece for piece, _ in splitter.pre_tokenize_str(text)]
    whole, ends = "".join(pieces), accumulate(map(len, pieces[:-1]))
    return whole, [end for end in ends if joinable is None or (whole[end - 1], whole[end]) in joinable]


def _splitter(definition: Json | None) -> Any:
    empty = {"type": "BPE", "vocab": {}, "merges": []}
    return tokenizers.Tokenizer.from_str(json.dumps({"pre_tokenizer": definition, "model": empty})).pre_tokenizer


def _ignores_merges(tokenizer: Tokenizer) -> bool:
    return bool(tokenizer.definition["model"].get("ignore_merges"))


def _merges_reach_every_token(tokenizer: Tokenizer) -> bool:
    """Then it makes no difference whether a piece is first looked up whole."""
    bpe, added = tokenizer.definition["model"], tokenizer.added()
    model = tokenizers.Tokenizer.from_str(json.dumps({"model": bpe | {"ignore_merges": False}})).model
    return all(len(model.tokenize(token)) == 1 for token, id_ in bpe["vocab"].items() if id_ not in added)

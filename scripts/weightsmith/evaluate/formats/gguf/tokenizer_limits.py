"""A tokenizer less what llama.cpp lacks. Only the differences that this explains are let pass."""

import json
import unicodedata
from collections.abc import Callable

import tokenizers

from weightsmith.base.jsonfiles import Json
from weightsmith.model.gguf.pre_tokenizers import PRE_TOKENIZERS
from weightsmith.model.gguf.splitting import matching_splitting
from weightsmith.model.gguf.vocabulary import strips_spaces
from weightsmith.model.tokenizer import MARK_SPACES, PREPEND_MARK, Tokenizer


def within_limits(tokenizer: Tokenizer, model_name: str) -> tuple[tokenizers.Tokenizer, list[str]]:
    """Returns a BPE tokenizer as llama.cpp would run it, and each limit as the end of a sentence about llama.cpp."""
    limits = []
    normalizers = [part for part in tokenizer.stage("normalizer") if part["type"] != "NFC"]
    if normalizers != tokenizer.stage("normalizer"):
        limits.append("does not normalise to NFC")
    parts: list[Json] = []
    own = tokenizer.stage("pre_tokenizer")
    if not tokenizer.definition["model"]["byte_fallback"] and (splitting := matching_splitting(tokenizer)):
        known = PRE_TOKENIZERS[splitting.name]
        own = Tokenizer({"pre_tokenizer": known.definition(as_in_llama_cpp=True)}).stage("pre_tokenizer")
        if known.simplified:
            limits.append("splits some text by a simpler pattern")
        if not splitting.is_exact:
            limits.append("splits text outside ASCII otherwise")
    for part in own:
        if part["type"] == "Metaspace" and part["prepend_scheme"] != "never":
            limits.append("puts a space before every stretch of text")
            normalizers = [PREPEND_MARK, MARK_SPACES]
        else:
            parts.append(part)
    literal = dict.fromkeys(("lstrip", "single_word", "normalized"), False)
    given = tokenizer.definition["added_tokens"]
    added = [token | literal | {"rstrip": strips_spaces(model_name, token["content"])} for token in given]
    matters = ("lstrip", "rstrip", "single_word", *(["normalized"] if normalizers else []))
    if any(ours[key] != theirs[key] for ours, theirs in zip(added, given, strict=True) for key in matters):
        limits.append("has its own rules for the spaces around added tokens")
    definition = tokenizer.definition | {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": parts},
        "added_tokens": added,
    }
    return tokenizers.Tokenizer.from_str(json.dumps(definition)), limits


def encoder_within_limits(tokenizer: Tokenizer) -> tuple[Callable[[str], list[int]], str]:
    """Returns a WordPiece or Unigram encoder as llama.cpp would run it, and its one limit."""
    if tokenizer.kind == "WordPiece":
        plain = tokenizers.Tokenizer.from_str(json.dumps(tokenizer.definition))
        limit = "strips more than accents, such as the vowels of Korean and Hindi"
        return (lambda text: plain.encode(_without_marks(text)).ids), limit
    strip = {"type": "Strip", "strip_left": True, "strip_right": True}
    stages = {"normalizer": {"type": "Sequence", "normalizers": [*tokenizer.stage("normalizer"), strip]}}
    stripping = tokenizers.Tokenizer.from_str(json.dumps(tokenizer.definition | stages))
    return (lambda text: stripping.encode(text).ids), "drops the spaces at the end of a text and before special tokens"


def _without_marks(text: str) -> str:
    firsts = (unicodedata.normalize("NFD", letter)[0] for letter in text)
    return "".join(letter for letter in firsts if not unicodedata.category(letter).startswith("M"))

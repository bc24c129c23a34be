"""Recognises which of llama.cpp's tokenizers a tokenizer.json describes."""

import json
from dataclasses import dataclass

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.model.gguf.pre_tokenizers import PRE_TOKENIZERS
from weightsmith.model.gguf.splitting import matching_splitting
from weightsmith.model.tokenizer import MARK_SPACES, PREPEND_MARK, SPACE_MARK, Tokenizer

COMMON = ("llama-bpe", "smaug-bpe", "qwen2", "tekken", "gpt-4o", "smollm", "gpt-2")


@dataclass(frozen=True)
class Pipeline:
    model: str
    pre: str = "default"
    adds_space: bool = False


def recognise(tokenizer: Tokenizer, *, only_common: bool = False) -> Pipeline:
    """Returns llama.cpp's name for a BPE tokenizer, and refuses one that it lacks.

    With `only_common`, a pre-tokenizer must be one of the commonest, and spelled as usual.
    """
    bpe = tokenizer.definition["model"]
    for key in ("continuing_subword_prefix", "end_of_word_suffix", "dropout"):
        if bpe.get(key):
            raise inexpressible(f"BPE with `{key}`")
    # llama.cpp lacks NFC. That matters to unnormalised text alone, and the gate lists it as a warning.
    normalizers = [part for part in tokenizer.stage("normalizer") if part["type"] != "NFC"]
    parts = [_essentials(part) for part in tokenizer.stage("pre_tokenizer")]
    ignore_merges = bool(bpe.get("ignore_merges"))
    if bpe.get("byte_fallback") and not ignore_merges and (pipeline := _sentencepiece(normalizers, parts)):
        return pipeline
    if normalizers:
        raise inexpressible(f"the normalizer {json.dumps(normalizers, ensure_ascii=False)}")
    for name in COMMON:
        if (PRE_TOKENIZERS[name].parts, PRE_TOKENIZERS[name].ignore_merges) == (parts, ignore_merges):
            return Pipeline("gpt2", name)
    if not only_common and (splitting := matching_splitting(tokenizer)):
        return Pipeline("gpt2", splitting.name)
    described = json.dumps(parts, ensure_ascii=False)
    raise inexpressible(f"the pre-tokenizer {described} with ignore_merges {json.dumps(ignore_merges)}")


def _essentials(part: Json) -> Json:
    """A part with its defaults filled in, and without what moves only offsets."""
    if part["type"] == "ByteLevel":
        return {"use_regex": True} | {key: value for key, value in part.items() if key != "trim_offsets"}
    # Keeping only the matches is the same as isolating them, where a pattern leaves no gaps, as ours do.
    if part["type"] == "Split" and (part["behavior"], part["invert"]) == ("Removed", True):
        return part | {"behavior": "Isolated", "invert": False}
    return part


def _sentencepiece(normalizers: list[Json], parts: list[Json]) -> Pipeline | None:
    # Gemma splits at spaces, of which its normaliser has left none.
    if all(part.get("pattern") == MARK_SPACES["pattern"] for part in parts) and normalizers in (
        [MARK_SPACES],
        [PREPEND_MARK, MARK_SPACES],
    ):
        return Pipeline("llama", adds_space=PREPEND_MARK in normalizers)
    if not normalizers and [part["type"] for part in parts] == ["Metaspace"]:
        (metaspace,) = parts
        if metaspace["replacement"] == SPACE_MARK and not metaspace.get("split", True):
            return Pipeline("llama", adds_space=metaspace.get("prepend_scheme", "always") != "never")
    return None


def inexpressible(what: str) -> UserError:
    """Returns the refusal of a tokenizer, for the part of it that llama.cpp lacks."""
    return UserError(
        f"tokenizer.json: no tokenizer of llama.cpp is known to match {what}, so a GGUF would give "
        "other token ids. Ask for another target, such as `hf`."
    )

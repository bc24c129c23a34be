"""Builds and checks the content of tokenizer.json."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import tokenizers

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import MAX_BYTES, Json, read_json
from weightsmith.model.gguf.pre_tokenizers import PRE_TOKENIZERS, PreTokenizer
from weightsmith.model.tokenizer import merge_pairs

TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
# Real tokens have up to 256 letters. Finding a token's splits takes the square of its length.
MAX_TOKEN_LENGTH = 1024


def checked(definition: Json, origin: str, *, any_kind: bool = False) -> Json:
    """Returns a definition as the `tokenizers` library itself reads it, so that older spellings become one."""
    model = definition.get("model")
    if not isinstance(model, dict) or not (any_kind or model.get("type", "BPE") == "BPE"):
        raise UserError(f"{origin}: its model is not BPE, the only kind that is read for a text generator.")
    # Old files of the other kinds state no type either.
    if model.get("type", None if any_kind else "BPE") == "BPE" and not model.get("merges"):
        raise UserError(f"{origin}: BPE without merges would split all text into letters. Download it again.")
    return _reread(json.dumps(definition).encode(), origin)


def read_checked(path: Path, *, any_kind: bool) -> Json:
    """Returns a file's definition as `checked` does."""
    # Parsing a sound BPE before the library does would take half as long again. `checked` explains any other file.
    if path.stat().st_size <= MAX_BYTES:
        with suppress(UserError):
            if (loaded := _reread(path.read_bytes(), path.name))["model"].get("merges"):
                return loaded
    return checked(read_json(path), path.name, any_kind=any_kind)


def _reread(data: bytes, origin: str) -> Json:
    try:
        loaded: Json = json.loads(tokenizers.Tokenizer.from_str(data.decode()).to_str())
    except (KeyboardInterrupt, SystemExit):
        raise
    # The library raises a bare Exception, and where it panics a BaseException.
    except BaseException as error:
        raise UserError(f"{origin}: not a valid tokenizer ({error}). Download it again.") from None
    if "merges" in loaded["model"]:
        loaded["model"]["merges"] = merge_pairs(loaded["model"]["merges"])
    return loaded


def added_token(id_: int, content: str, **flags: bool) -> Json:
    """Returns an entry for `added_tokens`, with every flag false that is not given."""
    return {"id": id_, "content": content} | dict.fromkeys(TOKEN_FLAGS, False) | flags


def with_added(definition: Json, tokens: Iterable[Json]) -> Json:
    """Returns the definition with more added tokens. Each replaces the added token of its id, if there is one."""
    by_id = {token["id"]: token for token in (*definition.get("added_tokens", ()), *tokens)}
    added = [by_id[id_] for id_ in sorted(by_id)]
    vocabulary = definition["model"]["vocab"]
    if isinstance(vocabulary, list):
        # Unigram's ids are its order.
        return definition | {"added_tokens": added}
    outside = {token["content"]: token["id"] for token in added if token["content"] not in vocabulary}
    # The library numbers these itself, one after another, unless the vocabulary gives their ids.
    if list(outside.values()) != list(range(len(vocabulary), len(vocabulary) + len(outside))):
        vocabulary = vocabulary | outside
    return definition | {"added_tokens": added, "model": definition["model"] | {"vocab": vocabulary}}


def framed(definition: Json, before: Mapping[str, int], after: Mapping[str, int]) -> Json:
    """Returns the definition with a post-processor that puts these tokens around every text."""

    def around(name: str, type_id: int) -> list[Json]:
        first, last = ([{"SpecialToken": {"id": t, "type_id": type_id}} for t in side] for side in (before, after))
        return [*first, {"Sequence": {"id": name, "type_id": type_id}}, *last]

    processor = {
        "type": "TemplateProcessing",
        "single": around("A", 0),
        "pair": around("A", 0) + around("B", 1),
        "special_tokens": {t: {"id": t, "ids": [id_], "tokens": [t]} for t, id_ in {**before, **after}.items()},
    }
    return definition | {"post_processor": processor if before or after else None}


def splits(token: str, known: Mapping[str, int]) -> list[list[str]]:
    """Returns every way to make the token from two others."""
    cuts = range(1, len(token) if len(token) <= MAX_TOKEN_LENGTH else 0)
    return [[token[:cut], token[cut:]] for cut in cuts if token[:cut] in known and token[cut:] in known]


def byte_level(vocabulary: dict[str, int], merges: Sequence[list[str]], pre_tokenizer: str) -> Json:
    """Returns the definition of a byte-level BPE, with a pre-tokenizer by llama.cpp's name for it."""
    definition = byte_level_with(vocabulary, merges, PRE_TOKENIZERS[pre_tokenizer])
    return definition | {"normalizer": {"type": "NFC"} if pre_tokenizer in ("qwen2", "qwen35") else None}


def byte_level_with(vocabulary: dict[str, int], merges: Sequence[list[str]], splitting: PreTokenizer) -> Json:
    """Returns the definition of a byte-level BPE with no normalizer, which splits a text as given."""
    return {
        "normalizer": None,
        "pre_tokenizer": splitting.definition(),
        "decoder": {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": list(merges), "ignore_merges": splitting.ignore_merges},
    }

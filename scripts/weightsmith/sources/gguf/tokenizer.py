"""A tokenizer, its chat templates and stop ids from a GGUF file's keys."""

import re
from dataclasses import replace
from typing import Any

from gguf import TokenType

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.model.fields import Fields
from weightsmith.model.gguf.pre_tokenizers import PRE_TOKENIZER_ALIASES, PRE_TOKENIZERS
from weightsmith.model.gguf.vocabulary import stop_keys, stops_by_spelling, strips_spaces
from weightsmith.model.tokenizer import DEFAULT_TEMPLATE, Tokenizer, merge_pairs
from weightsmith.sources.source import Source
from weightsmith.sources.tokenizer.definition import added_token, byte_level, with_added
from weightsmith.sources.tokenizer.files import with_frame
from weightsmith.sources.tokenizer.pieces import SPECIAL_TYPES, Piece, pieces_definition

KEY = "tokenizer.ggml."
TEMPLATE_KEY = "tokenizer.chat_template"
ROLE_KEYS = {"bos": "bos_token_id", "eos": "eos_token_id", "unk": "unknown_token_id", "pad": "padding_token_id"}
SENTENCEPIECE_ROLES = {"unk": 0, "bos": 1, "eos": 2}
PADDING = re.compile(r"\[PAD\d+\]_*")
ADDED_TYPES = (*SPECIAL_TYPES, TokenType.USER_DEFINED)


def is_underdescribed(metadata: Json) -> bool:
    """Returns whether the file lacks what llama.cpp needs to give the right ids, as older ones do."""
    if metadata.get(f"{KEY}model") == "gpt2":
        return metadata.get(f"{KEY}pre") in (None, "default")
    return len(set(metadata.get(f"{KEY}scores", ()))) < 2


def read_gguf_tokenizer(metadata: Json, source: Source) -> tuple[Tokenizer, tuple[int, ...]]:
    """Returns the tokenizer that a GGUF's keys describe, and its stop ids."""
    keys = Fields(metadata, source.layout.weights[0])
    kind = keys.text(f"{KEY}model")
    if kind not in ("llama", "gpt2"):
        raise keys.refusal(f"{KEY}model", "llama or gpt2")
    tokens = _array(keys, "tokens", str)
    types = _array(keys, "token_type", int, len(tokens)) if keys.has(f"{KEY}token_type") else [1] * len(tokens)
    while tokens and PADDING.fullmatch(tokens[-1]):
        tokens.pop()
    if len(set(tokens)) != len(tokens):
        raise keys.refusal(f"{KEY}tokens", "a list in which no token occurs twice")
    if kind == "llama":
        definition, adds_bos = _sentencepiece(keys, tokens, types, source), True
    else:
        pre_tokenizer = _pre_tokenizer(keys, tokens, source)
        definition, adds_bos = _byte_level(keys, tokens, types, pre_tokenizer), PRE_TOKENIZERS[pre_tokenizer].adds_bos
    name = keys.text("general.name", "")
    definition = with_added(
        definition, [token | {"rstrip": strips_spaces(name, token["content"])} for token in definition["added_tokens"]]
    )
    ids = (SENTENCEPIECE_ROLES if kind == "llama" else {}) | {
        role: id_ for role, key in ROLE_KEYS.items() for id_ in keys.ids(KEY + key)
    }
    tokenizer = Tokenizer(definition, {role: tokens[id_] for role, id_ in ids.items() if id_ < len(tokens)})
    adds_bos, adds_eos = keys.flag(f"{KEY}add_bos_token", adds_bos), keys.flag(f"{KEY}add_eos_token", False)
    tokenizer = replace(with_frame(tokenizer, adds_bos=adds_bos, adds_eos=adds_eos), chat_templates=_templates(keys))
    stated = [id_ for key in stop_keys(tokens) for id_ in keys.ids(key) if id_ < len(tokens)]
    spelled = [id_ for id_ in stops_by_spelling(tokens) if id_ not in stated]
    if spelled:
        source.notes.inferred(f"llama.cpp also stops at {spelled}, by their spelling, so they are stop ids too.")
    return tokenizer, (*stated, *spelled)


def _array(keys: Fields, key: str, kind: type, length: int | None = None) -> list[Any]:
    values = keys.values.get(KEY + key)
    if not isinstance(values, list) or not values or type(values[0]) is not kind or length not in (None, len(values)):
        raise UserError(f"{keys.origin}: {KEY}{key} is missing or malformed. Use a file with a whole tokenizer.")
    return list(values)


def _sentencepiece(keys: Fields, tokens: list[str], types: list[int], source: Source) -> Json:
    scores = _array(keys, "scores", float, len(types)) if keys.has(f"{KEY}scores") else []
    if len(set(scores)) < 2:
        source.notes.inferred("The file's tokens have no scores, so they are merged in the order of their ids.")
        scores = [-float(id_) for id_ in range(len(tokens))]
    pieces = [Piece(*fields) for fields in zip(tokens, scores, types, strict=False)]
    return pieces_definition(pieces, adds_space=keys.flag(f"{KEY}add_space_prefix", True))


def _byte_level(keys: Fields, tokens: list[str], types: list[int], pre_tokenizer: str) -> Json:
    plain = max((id_ + 1 for id_ in range(len(tokens)) if types[id_] not in ADDED_TYPES), default=0)
    vocabulary = {token: id_ for id_, token in enumerate(tokens[:plain])}
    added = [
        added_token(id_, token, special=types[id_] in SPECIAL_TYPES)
        for id_, token in enumerate(tokens)
        if types[id_] in ADDED_TYPES
    ]
    return with_added(byte_level(vocabulary, merge_pairs(_array(keys, "merges", str)), pre_tokenizer), added)


def _pre_tokenizer(keys: Fields, tokens: list[str], source: Source) -> str:
    name = keys.text(f"{KEY}pre", "default")
    if name == "default":
        qwen = keys.text("general.architecture").startswith("qwen")
        name = "qwen2" if qwen else "llama-bpe" if "<|begin_of_text|>" in tokens else name
        source.notes.inferred(f"The file names no pre-tokenizer. By its architecture and tokens it is {name}.")
    name = PRE_TOKENIZER_ALIASES.get(name, name)
    if name not in PRE_TOKENIZERS:
        raise UserError(
            f"{keys.origin}: its pre-tokenizer `{name}` can't be rebuilt, since our llama.cpp has none of that name. "
            "Use the model that this file was made from."
        )
    if name in ("qwen2", "qwen35"):
        source.notes.inferred("The tokenizer normalises to NFC, as Qwen's do. GGUF has no key for that.")
    return name


def _templates(keys: Fields) -> dict[str, str]:
    names = {key: key.removeprefix(f"{TEMPLATE_KEY}.") for key in keys.values if key.startswith(f"{TEMPLATE_KEY}.")}
    names |= {TEMPLATE_KEY: DEFAULT_TEMPLATE} if keys.values.get(TEMPLATE_KEY) else {}
    return {name: keys.text(key) for key, name in names.items()}

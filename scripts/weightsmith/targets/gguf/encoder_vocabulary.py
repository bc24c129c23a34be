"""WordPiece and Unigram as GGUF keys. The converter knows them only by a fingerprint, or from a second file."""

import base64

import gguf
from gguf import TokenType

from weightsmith.model.tokenizer import SPACE_MARK, Tokenizer
from weightsmith.targets.gguf.pipeline import inexpressible


def add_encoder_vocabulary(writer: gguf.GGUFWriter, tokenizer: Tokenizer, rows: int) -> None:
    """Adds a WordPiece or Unigram tokenizer, padded to the embedding's `rows`."""
    known, added = tokenizer.tokens(), tokenizer.added()
    tokens = [known.get(id_, f"[PAD{id_}]") for id_ in range(rows)]
    types = [TokenType.NORMAL if id_ in known else TokenType.UNUSED for id_ in range(rows)]
    for id_, token in added.items():
        types[id_] = TokenType.CONTROL if token["special"] else TokenType.USER_DEFINED
    if tokenizer.kind not in ("WordPiece", "Unigram"):
        raise inexpressible(f"the model {tokenizer.kind}")
    (_add_wordpiece if tokenizer.kind == "WordPiece" else _add_unigram)(writer, tokenizer, tokens, types)
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    before, after = tokenizer.frame()
    if len(before) > 1 or len(after) > 1:
        raise inexpressible(f"a post-processor that puts the ids {before} before a text and {after} after it")
    writer.add_add_bos_token(bool(before))
    writer.add_add_eos_token(bool(after))
    for id_ in before:
        writer.add_bos_token_id(id_)
    for id_ in after:
        writer.add_eos_token_id(id_)
        writer.add_sep_token_id(id_)
    for role_id, add in (
        (tokenizer.role_id("pad"), writer.add_pad_token_id),
        (tokenizer.id_of(tokenizer.named.get("mask_token")), writer.add_mask_token_id),
    ):
        if role_id is not None:
            add(role_id)


def _add_wordpiece(writer: gguf.GGUFWriter, tokenizer: Tokenizer, tokens: list[str], types: list[TokenType]) -> None:
    """llama.cpp marks the pieces that begin a word, and not those that go on with one."""
    model = tokenizer.definition["model"]
    prefix = model["continuing_subword_prefix"]
    for id_, token in enumerate(tokens):
        if types[id_] == TokenType.NORMAL:
            tokens[id_] = token.removeprefix(prefix) if token.startswith(prefix) else SPACE_MARK + token
    normalizer = next((part for part in tokenizer.stage("normalizer") if part["type"] == "BertNormalizer"), {})
    lowers, strips = bool(normalizer.get("lowercase")), normalizer.get("strip_accents")
    writer.add_tokenizer_model("bert")
    writer.add_bool("tokenizer.ggml.normalizer.lowercase", lowers)
    writer.add_bool("tokenizer.ggml.normalizer.strip_accents", lowers if strips is None else strips)
    if (unknown := tokenizer.id_of(model["unk_token"])) is not None:
        writer.add_unk_token_id(unknown)


def _add_unigram(writer: gguf.GGUFWriter, tokenizer: Tokenizer, tokens: list[str], types: list[TokenType]) -> None:
    model, parts = tokenizer.definition["model"], tokenizer.stage("normalizer") + tokenizer.stage("pre_tokenizer")
    scores = [float(score) for _, score in model["vocab"]]
    writer.add_tokenizer_model("t5")
    writer.add_token_scores(scores + [0.0] * (len(tokens) - len(scores)))
    if model["unk_id"] is not None:
        types[model["unk_id"]] = TokenType.UNKNOWN
        writer.add_unk_token_id(model["unk_id"])
    writer.add_add_space_prefix(any(part.get("prepend_scheme", "never") != "never" for part in parts))
    joins_spaces = (part["type"] == "WhitespaceSplit" or part.get("pattern") == {"Regex": " {2,}"} for part in parts)
    writer.add_remove_extra_whitespaces(any(joins_spaces))
    for part in parts:
        if part.get("precompiled_charsmap"):
            writer.add_precompiled_charsmap(base64.b64decode(part["precompiled_charsmap"]))

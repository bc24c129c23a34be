"""SentencePiece's scored pieces, from its own file or from a GGUF, as BPE with merges."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gguf import TokenType
from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.model.tokenizer import MARK_SPACES, PREPEND_MARK, SPACE_MARK, Tokenizer
from weightsmith.sources.tokenizer.definition import added_token, splits, with_added

SPECIAL_TYPES = (TokenType.UNKNOWN, TokenType.CONTROL)
BPE_MODEL = 2


@dataclass(frozen=True)
class Piece:
    text: str
    score: float
    type: int
    """GGUF took its numbers for these from SentencePiece."""


def pieces_definition(pieces: Sequence[Piece], *, adds_space: bool) -> Json:
    """Returns the definition of a BPE whose merges give the ids that SentencePiece's scores do."""
    mergeable = {piece.text: id_ for id_, piece in enumerate(pieces) if piece.type == TokenType.NORMAL}
    merges = [pair for text in mergeable for pair in splits(text, mergeable)]
    # Among equal scores SentencePiece joins the leftmost pair, which in a run of spaces is the longest.
    merges.sort(key=lambda pair: (-pieces[mergeable["".join(pair)]].score, -len(pair[0]), -len(pair[1])))
    decoders: list[Json] = [
        {"type": "Replace", "pattern": {"String": SPACE_MARK}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        *([{"type": "Strip", "content": " ", "start": 1, "stop": 0}] if adds_space else []),
    ]
    definition = {
        "normalizer": {"type": "Sequence", "normalizers": [PREPEND_MARK, MARK_SPACES] if adds_space else [MARK_SPACES]},
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": {
            "type": "BPE",
            "vocab": {piece.text: id_ for id_, piece in enumerate(pieces)},
            "merges": merges,
            "unk_token": next((piece.text for piece in pieces if piece.type == TokenType.UNKNOWN), None),
            "fuse_unk": True,
            "byte_fallback": any(piece.type == TokenType.BYTE for piece in pieces),
        },
    }
    added = [
        added_token(id_, piece.text, special=piece.type in SPECIAL_TYPES)
        for id_, piece in enumerate(pieces)
        if piece.type in (*SPECIAL_TYPES, TokenType.USER_DEFINED)
    ]
    return with_added(definition, added)


def read_sentencepiece(path: Path, *, legacy: bool = True, adds_space: bool = True) -> Tokenizer:
    """Reads a SentencePiece model as BPE.

    Without `legacy`, as in transformers, text after an added token gets no space before it.
    """
    try:
        processor = SentencePieceProcessor(model_file=str(path))
        model = sentencepiece_model_pb2.ModelProto.FromString(path.read_bytes())  # type: ignore[attr-defined]
        pieces = [Piece(processor.id_to_piece(id_), p.score, p.type) for id_, p in enumerate(model.pieces)]
    # SentencePiece and protobuf raise several kinds between them.
    except Exception:
        raise UserError(f"{path.name}: neither a SentencePiece model nor tiktoken ranks. Download it again.") from None
    rules = model.normalizer_spec
    if model.trainer_spec.model_type != BPE_MODEL or rules.precompiled_charsmap or rules.remove_extra_whitespaces:
        raise UserError(
            f"{path.name}: not BPE on unnormalised text, as in the supported families. Put the model's "
            "tokenizer.json beside it."
        )
    adds_space &= rules.add_dummy_prefix
    definition = pieces_definition(pieces, adds_space=adds_space)
    if adds_space and not legacy:
        metaspace = {"type": "Metaspace", "replacement": SPACE_MARK, "prepend_scheme": "first", "split": False}
        definition |= {"normalizer": None, "pre_tokenizer": metaspace}
    ids = {"bos": processor.bos_id(), "eos": processor.eos_id(), "unk": processor.unk_id(), "pad": processor.pad_id()}
    return Tokenizer(definition, {role: pieces[id_].text for role, id_ in ids.items() if id_ >= 0})

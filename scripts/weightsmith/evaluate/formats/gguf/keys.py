"""Accounts for every key of a GGUF file: it is compared with the source, known to be harmless, or named."""

import re
from collections.abc import Iterator
from itertools import pairwise

from gguf import TokenType

from weightsmith.base.errors import listing
from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.formats.gguf.sampling import COMPARED_KEYS, contradictions
from weightsmith.evaluate.formats.gguf.settings import KEYS
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.gguf.vocabulary import STOP_KEYS, stop_keys, stops_by_spelling, strips_spaces
from weightsmith.model.native import Model

TOKENIZER = "tokenizer.ggml."
# By the checks on settings, token ids and chat templates.
COMPARED_ELSEWHERE = re.compile(
    r"general\.(architecture|name|alignment)|split\.(no|count|tensors\.count)|tokenizer\.chat_template(s|\..+)?"
    r"|tokenizer\.ggml\.(model|pre|tokens|merges|add_bos_token|add_eos_token)"
)
SETTINGS_COMPARED_ELSEWHERE = (
    *KEYS.values(),
    *("rope.freq_base", "rope.dimension_count", "rope.scale_linear"),
    *(f"rope.scaling.{key}" for key in ("type", "factor", "attn_factor", "original_context_length")),
)
# They describe the file, or name tokens that a text generator never looks at.
HARMLESS = re.compile(
    r"general\.(type|author|version|organization|finetune|basename|description|quantized_by|size_label|url|doi|uuid"
    r"|repo_url|tags|languages|datasets|file_type|quantization_version|(license|source|base_model|dataset)(\..+)?)"
    r"|quantize\.imatrix\.(file|dataset|entries_count|chunks_count)|weightsmith\.(dequantized_from|calibrated|mxfp4_experts)"
    r"|\w+\.rope\.scaling\.finetuned"
    r"|tokenizer\.ggml\.((unknown|padding|seperator|cls|mask)_token_id|add_sep_token|token_type_count)"
)
# llama.cpp also stops at the last three.
INFILL_ROLES = ("fim_pre", "fim_suf", "fim_mid", "prefix", "suffix", "middle", "fim_pad", "fim_rep", "fim_sep")
# llama.cpp's converter hides these when printed, whether or not the source calls them special.
LOOKS_SPECIAL = re.compile(r"<[|｜].*[|｜]>|<unused.*>|<pad>|<mask>|<2mass>|\[@BOS@\]")
FILLER = re.compile(r"\[PAD\d+\]_*|<\S+>")
BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")


class KeyAccount:
    """`settings` and `tokenizer` list the differences that change what the model computes or prints."""

    def __init__(self, metadata: Json, model: Model) -> None:
        self._metadata, self._model = metadata, model
        self._own = f"{metadata.get('general.architecture')}."
        elsewhere = {self._own + key for key in SETTINGS_COMPARED_ELSEWHERE} | {*COMPARED_KEYS}
        self._unread = {
            key: value
            for key, value in metadata.items()
            if key not in elsewhere and not COMPARED_ELSEWHERE.fullmatch(key) and not HARMLESS.fullmatch(key)
        }
        # Each key is taken out as it is compared.
        self.settings = [*self._settings(), *contradictions(metadata, model)]
        self.tokenizer = [*self._token_types(), *self._scores(), *self._roles(), *self._spaces()]
        for key, value in self._unread.items():
            if key.startswith((self._own, TOKENIZER, "general.sampling.")):
                found = self.tokenizer if key.startswith(TOKENIZER) else self.settings
                found.append(
                    f"{key} is {value!r:.60}. It can change what llama.cpp does, and the source has no such setting."
                )
        self.unknown = [key for key in self._unread if not key.startswith((self._own, TOKENIZER, "general.sampling."))]
        """Those that llama.cpp does not read for this architecture, though another program may."""

    def _settings(self) -> Iterator[str]:
        spec = self._model.spec
        window = self._unread.pop(f"{self._own}attention.sliding_window", None)
        if window not in (None, 0, spec.sliding_window) and not (isinstance(window, int) and window >= spec.context):
            yield f"The sliding window is {window}, and the source has {spec.sliding_window or 'none'}."
        wanted = {
            "vocab_size": spec.vocab_size,
            "attention.value_length": spec.head_dim,
            "expert_count": 0,
            "expert_used_count": 0,
        }
        for key, value in wanted.items():
            if (found := self._unread.pop(self._own + key, value)) != value:
                yield f"{self._own}{key} is {found}, and the source has {value}."

    def _token_types(self) -> Iterator[str]:
        stored = self._metadata[f"{TOKENIZER}tokens"]
        types = self._unread.pop(f"{TOKENIZER}token_type", None) or [TokenType.NORMAL] * len(stored)
        tokens, added = self._model.tokenizer.tokens(), self._model.tokenizer.added()
        wrong = [
            f"{id_} ({token!r}) is {TokenType(kind).name if kind in list(TokenType) else kind}"
            for id_, (token, kind) in enumerate(zip(stored, types, strict=False))
            if not (kind in self._fitting_types(token, added.get(id_)) if id_ in tokens else FILLER.fullmatch(token))
        ]
        if wrong:
            yield f"These tokens would be read or printed differently from the source's: {listing(wrong)}."

    def _fitting_types(self, token: str, added: Json | None) -> tuple[TokenType, ...]:
        bpe = self._model.tokenizer.definition["model"]
        unknown = (TokenType.UNKNOWN,) if token == bpe.get("unk_token") else ()
        if added is None:
            return (
                TokenType.BYTE if bpe["byte_fallback"] and BYTE_TOKEN.fullmatch(token) else TokenType.NORMAL,
                *unknown,
            )
        if added["special"]:
            return (TokenType.CONTROL, *unknown)
        return (
            (TokenType.USER_DEFINED, TokenType.CONTROL) if LOOKS_SPECIAL.fullmatch(token) else (TokenType.USER_DEFINED,)
        )

    def _scores(self) -> Iterator[str]:
        """SentencePiece's order of merges. Byte-level BPE has no use for them."""
        scores, bpe = self._unread.pop(f"{TOKENIZER}scores", None), self._model.tokenizer.definition["model"]
        if not scores or self._metadata.get(f"{TOKENIZER}model") != "llama":
            return
        in_order = [bpe["vocab"][token] for token in dict.fromkeys(left + right for left, right in bpe["merges"])]
        for first, second in pairwise(id_ for id_ in in_order if id_ < len(scores)):
            if not scores[first] >= scores[second]:
                yield f"The scores that the file gives merge token {second} before {first}, unlike the source."
                return

    def _roles(self) -> Iterator[str]:
        tokenizer, stored = self._model.tokenizer, self._metadata[f"{TOKENIZER}tokens"]
        stops = {*self._model.stop_ids, *stops_by_spelling(stored)}
        spare = (key for key in stop_keys(stored) if key not in STOP_KEYS and self._unread.get(key) in stops)
        for key in (*STOP_KEYS, *spare):
            if (id_ := self._unread.pop(key, None)) is not None and id_ not in stops:
                yield f"{key} is token {_named(self._model, id_)}, so llama.cpp stops where the source does not."
        found, wanted = self._unread.pop(f"{TOKENIZER}bos_token_id", None), tokenizer.role_id("bos")
        if wanted is not None and found not in (None, wanted, *tokenizer.frame()[0]):
            yield f"The BOS is token {_named(self._model, found)}, and the source's is {wanted}."
        for key in (f"{TOKENIZER}{role}_token_id" for role in INFILL_ROLES):
            id_ = self._unread.pop(key, None)
            if id_ is not None and not re.search(
                r"fim|pre|suf|mid|pad|rep|sep", tokenizer.added().get(id_, {}).get("content", ""), re.I
            ):
                yield f"{key} is token {_named(self._model, id_)}, which has no such role in the source."

    def _spaces(self) -> Iterator[str]:
        # SentencePiece's first space shows in the token ids.
        if (
            self._unread.pop(f"{TOKENIZER}add_space_prefix", False)
            and self._metadata.get(f"{TOKENIZER}model") != "llama"
        ):
            yield f"{TOKENIZER}add_space_prefix is set, and the source puts no space before a text."
        if self._unread.pop(f"{TOKENIZER}remove_extra_whitespaces", False):
            yield f"{TOKENIZER}remove_extra_whitespaces is set, and the source removes none."
        name, added = str(self._metadata.get("general.name", "")), self._model.tokenizer.added().values()
        if strips_spaces(name, "") and not any(token["rstrip"] for token in added):
            yield f"Its name, {name!r:.60}, has llama.cpp drop the spaces after special tokens, unlike the source."


def _named(model: AnyModel, id_: object) -> str:
    return f"{id_} ({model.tokenizer.tokens().get(id_)!r})" if isinstance(id_, int) else repr(id_)[:40]

"""Accounts for every key of a GGUF file: it is compared with the source, known to be harmless, or named."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise, zip_longest
from operator import ne

from gguf import TokenType

from weightsmith.base.errors import listing
from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.checks.tensors import require_none
from weightsmith.evaluate.formats.gguf.sampling import COMPARED_KEYS, contradictions
from weightsmith.evaluate.formats.gguf.settings import KEYS
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.gguf.vocabulary import STOP_KEYS, stop_keys, stops_by_spelling, strips_spaces
from weightsmith.model.native import Model
from weightsmith.model.spec import Spec
from weightsmith.records.verdict import Verdict

ARCHITECTURE = "general.architecture"
TOKENIZER = "tokenizer.ggml."
TYPES_KEY = f"{TOKENIZER}token_type"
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
# They describe the file, name tokens that a text generator never looks at, or only tidy the spaces in /detokenize.
HARMLESS = re.compile(
    r"general\.(type|author|version|organization|finetune|basename|description|quantized_by|size_label|url|doi|uuid"
    r"|repo_url|tags|languages|datasets|file_type|quantization_version|(license|source|base_model|dataset)(\..+)?)"
    r"|quantize\.imatrix\.(file|dataset|entries_count|chunks_count)|weightsmith\.(dequantized_from|calibrated|mxfp4_experts)"
    r"|\w+\.rope\.scaling\.finetuned"
    r"|tokenizer\.ggml\.((unknown|padding|seperator|cls|mask)_token_id|add_sep_token|token_type_count|clean_spaces)"
)
# llama.cpp also stops at the last three.
INFILL_ROLES = ("fim_pre", "fim_suf", "fim_mid", "prefix", "suffix", "middle", "fim_pad", "fim_rep", "fim_sep")
# llama.cpp's converter hides these when printed, whether or not the source calls them special.
LOOKS_SPECIAL = re.compile(r"<[|｜].*[|｜]>|<unused.*>|<pad>|<mask>|<2mass>|\[@BOS@\]")
FILLER = re.compile(r"\[PAD\d+\]_*|<\S+>")
BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")


def check_converted_keys(stated: Json, wanted: Json, verdict: Verdict) -> None:
    """Requires every key that llama.cpp reads to be that of the conversion whose logits were checked."""
    read = (f"{wanted[ARCHITECTURE]}.", "tokenizer.", "general.sampling.", "general.name", ARCHITECTURE)
    keys = [key for key in stated.keys() | wanted.keys() if key.startswith(read)]
    require_none("hyperparameters", list(differing_keys(stated, wanted, keys)))
    verdict.passed("hyperparameters", f"{len(keys)} settings equal those of the unrounded conversion.")


def check_family_keys(stated: Json, model: Model, verdict: Verdict) -> None:
    """Holds all keys that no other check reads against the source itself."""
    keys = KeyAccount(stated, model, trusted={})
    architecture = differing_keys(stated, {ARCHITECTURE: model.spec.family.gguf_architecture}, [ARCHITECTURE])
    require_none(
        "other keys", [*architecture, *family_differences(stated, model.spec), *keys.settings, *keys.tokenizer]
    )
    verdict.passed("other keys", "Token types, special ids and all else that llama.cpp reads agree with the source.")


def differing_keys(stated: Json, wanted: Json, keys: Iterable[str]) -> Iterator[str]:
    """Yields a sentence for each of the keys in which a file differs from the conversion of its source."""
    for key in sorted(keys):
        found, right = stated.get(key), wanted.get(key)
        if found == right:
            continue
        if found is None:
            yield f"{key} is missing, and the source needs {right!r:.60}."
        elif right is None:
            yield _unexpected(key, found)
        elif isinstance(found, list) and isinstance(right, list):
            place, found, right = next((n, *pair) for n, pair in enumerate(zip_longest(found, right)) if ne(*pair))
            yield f"Item {place} of {key} is {found!r:.60}, and the source needs {right!r:.60}."
        else:
            yield f"{key} is {found!r:.60}, and the source needs {right!r:.60}."


def _unexpected(key: str, value: object) -> str:
    return f"{key} is {value!r:.60}. It can change what llama.cpp does, and the source has no such setting."


def family_differences(metadata: Json, spec: Spec) -> Iterator[str]:
    """Yields what is wrong with those keys of a family's architecture that `check_file_settings` does not read."""
    own = f"{metadata.get('general.architecture')}."
    stated = {key.removeprefix(own): value for key, value in metadata.items() if key.startswith(own)}
    window = stated.pop("attention.sliding_window", None)
    if window not in (None, 0, spec.sliding_window) and not (isinstance(window, int) and window >= spec.context):
        yield f"The sliding window is {window}, and the source has {spec.sliding_window or 'none'}."
    wanted = {
        "vocab_size": spec.vocab_size,
        "attention.value_length": spec.head_dim,
        "expert_count": 0,
        "expert_used_count": 0,
    }
    for key, value in stated.items():
        if key in wanted and value != wanted[key]:
            yield f"{own}{key} is {value}, and the source has {wanted[key]}."
        elif key not in (*wanted, *SETTINGS_COMPARED_ELSEWHERE) and not HARMLESS.fullmatch(own + key):
            yield _unexpected(own + key, value)


class KeyAccount:
    """All keys but the architecture's own. `settings` and `tokenizer` list what changes how the model samples or reads.

    A key that has the same value in `trusted` needs no other reason.
    """

    def __init__(self, metadata: Json, model: AnyModel, trusted: Json) -> None:
        self._metadata, self._model, self._trusted = metadata, model, trusted
        own = f"{metadata.get('general.architecture')}."
        doubted = {key: value for key, value in metadata.items() if trusted.get(key) != value}
        self._unread = {
            key: value
            for key, value in doubted.items()
            if not (key.startswith(own) or key in COMPARED_KEYS)
            and not (COMPARED_ELSEWHERE.fullmatch(key) or HARMLESS.fullmatch(key))
        }
        self.settings = list(contradictions(doubted, model))
        # Each key is taken out as it is compared.
        self.tokenizer = [*self._token_types(), *self._scores(), *self._roles(), *self._spaces()]
        self.unknown: list[str] = []
        """Those that llama.cpp does not read for this architecture, though another program may."""
        for key in self._unread:
            if key.startswith((TOKENIZER, "general.sampling.")):
                found = self.tokenizer if key.startswith(TOKENIZER) else self.settings
                found.extend(differing_keys(metadata, trusted, [key]))
            else:
                self.unknown.append(key)

    def _token_types(self) -> Iterator[str]:
        stored = self._metadata[f"{TOKENIZER}tokens"]
        self._unread.pop(TYPES_KEY, None)
        types = self._metadata.get(TYPES_KEY) or [TokenType.NORMAL] * len(stored)
        tokens, added = self._model.tokenizer.tokens(), self._model.tokenizer.added()
        trusted = dict(enumerate(self._trusted.get(TYPES_KEY, ())))
        wrong = [
            f"{id_} ({token!r}) is {TokenType(kind).name if kind in list(TokenType) else kind}"
            for id_, (token, kind) in enumerate(zip(stored, types, strict=False))
            if not (
                kind == trusted.get(id_) or kind in self._fitting_types(token, added.get(id_))
                if id_ in tokens
                else FILLER.fullmatch(token)
            )
        ]
        if wrong:
            yield f"These tokens would be read or printed differently from the source's: {listing(wrong)}."

    def _fitting_types(self, token: str, added: Json | None) -> tuple[TokenType, ...]:
        bpe = self._model.tokenizer.definition["model"]
        unknown = (TokenType.UNKNOWN,) if token == bpe.get("unk_token") else ()
        if added is None:
            return (
                TokenType.BYTE if bpe.get("byte_fallback") and BYTE_TOKEN.fullmatch(token) else TokenType.NORMAL,
                *unknown,
            )
        if added["special"]:
            return (TokenType.CONTROL, *unknown)
        return (
            (TokenType.USER_DEFINED, TokenType.CONTROL) if LOOKS_SPECIAL.fullmatch(token) else (TokenType.USER_DEFINED,)
        )

    def _scores(self) -> Iterator[str]:
        """Compares SentencePiece's order of merges. Other BPE has no use for scores, and Unigram's must be equal."""
        if self._model.tokenizer.kind != "BPE":
            return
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
        normalizers = [part["type"] for part in self._model.tokenizer.stage("normalizer")]
        if self._unread.pop(f"{TOKENIZER}normalizer.nfc", False) and "NFC" not in normalizers:
            yield f"{TOKENIZER}normalizer.nfc is set, and the source does not normalise to NFC."
        schemes = [part.get("prepend_scheme") for part in self._model.tokenizer.stage("pre_tokenizer")]
        if (scheme := self._unread.pop(f"{TOKENIZER}metaspace.prepend_scheme", None)) not in (None, *schemes):
            yield f"{TOKENIZER}metaspace.prepend_scheme is {scheme!r:.60}, unlike the source's."
        name, added = str(self._metadata.get("general.name", "")), self._model.tokenizer.added().values()
        if strips_spaces(name, "") and not any(token["rstrip"] for token in added):
            yield f"Its name, {name!r:.60}, has llama.cpp drop the spaces after special tokens, unlike the source."


def _named(model: AnyModel, id_: object) -> str:
    return f"{id_} ({model.tokenizer.tokens().get(id_)!r})" if isinstance(id_, int) else repr(id_)[:40]

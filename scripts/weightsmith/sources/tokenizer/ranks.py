"""Tokenizers that are shipped as tiktoken ranks: Llama 3's tokenizer.model, and Mistral's tekken.json."""

import base64
import re
from collections.abc import Mapping
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.model.description import MAX_VOCABULARY
from weightsmith.model.fields import Fields
from weightsmith.model.gguf.pre_tokenizers import PreTokenizer, split_on
from weightsmith.model.tokenizer import Tokenizer
from weightsmith.sources.tokenizer.definition import (
    added_token,
    byte_level,
    byte_level_with,
    checked,
    splits,
    with_added,
)

# Llama 3's has 2.2 MB.
MAX_BYTES = 32 << 20
LINE = re.compile(rb"((?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?) (\d{1,9})")
SPECIAL_TOKENS = 256
NAMED_IN_3 = {0: "begin_of_text", 1: "end_of_text", 6: "start_header_id", 7: "end_header_id", 9: "eot_id"}
NAMED_IN_3_1 = NAMED_IN_3 | {4: "finetune_right_pad_id", 8: "eom_id", 10: "python_tag"}

_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
# Byte-level BPE spells the other bytes with the letters from U+0100 on.
_STAND_INS = {byte: 0x100 + n for n, byte in enumerate(sorted(set(range(0x100)) - set(_PRINTABLE)))}
# Tekken files up to version 7 list none, and mistral-common gives them these.
EARLY_SPECIAL_TOKENS = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]"),
    *("[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]"),
    *("[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"),
)
TEKKEN_ROLES = {"unk": "<unk>", "bos": "<s>", "eos": "</s>", "pad": "<pad>"}


def holds_ranks(path: Path) -> bool:
    """Returns whether a tokenizer.model has tiktoken's ranks, and is not SentencePiece's."""
    with path.open("rb") as handle:
        return bool(re.match(rb"[A-Za-z0-9+/=]+ \d+\r?\n", handle.read(256)))


def parse_ranks(content: bytes, origin: str) -> dict[str, int]:
    """Returns each token's rank, with the token spelled as byte-level BPE has it."""
    vocabulary: dict[str, int] = {}
    for rank, line in enumerate(content.strip().splitlines()):
        match = LINE.fullmatch(line)
        token = base64.b64decode(match[1]).decode("latin-1").translate(_STAND_INS) if match else ""
        if not match or not token or int(match[2]) != rank or token in vocabulary:
            raise UserError(f"{origin}: cut off or damaged at line {rank + 1}. Download it again.")
        vocabulary[token] = rank
    if any(chr(_STAND_INS.get(byte, byte)) not in vocabulary for byte in range(0x100)):
        raise UserError(f"{origin}: cut off or damaged: some bytes have no token. Download it again.")
    return vocabulary


def merges_of(vocabulary: Mapping[str, int]) -> list[list[str]]:
    """Returns the merges with which BPE gives tiktoken's ids.

    tiktoken joins any two neighbours that make a token, the lowest rank first.
    """
    return [
        pair for token in vocabulary for pair in sorted(splits(token, vocabulary), key=lambda pair: vocabulary[pair[0]])
    ]


def read_ranks(path: Path, named: Mapping[int, str] = NAMED_IN_3_1) -> Tokenizer:
    """Reads Llama 3's tokenizer.model, and adds the pattern and the special tokens, which it does not hold."""
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path.name}: larger than {MAX_BYTES >> 20} MiB, which is too large for a file of its kind.")
    vocabulary = parse_ranks(path.read_bytes(), path.name)
    merges = merges_of(vocabulary)
    reserved = (f"reserved_special_token_{number}" for number in range(SPECIAL_TOKENS))
    names = [f"<|{named.get(place) or next(reserved)}|>" for place in range(SPECIAL_TOKENS)]
    added = [added_token(len(vocabulary) + place, name, special=True) for place, name in enumerate(names)]
    return Tokenizer(with_added(byte_level(vocabulary, merges, "llama-bpe"), added), {"bos": names[0], "eos": names[1]})


def read_tekken(path: Path) -> Tokenizer:
    """Reads Mistral's tekken.json, in which the ranks' ids follow a block of special tokens."""
    stated = Fields(read_json(path), path.name)
    config = stated.section("config")
    total = config.size("default_vocab_size", most=MAX_VOCABULARY)
    first = config.size("default_num_special_tokens", most=total - 1)
    entries = _entries(stated, "vocab")[: total - first]
    lines = "\n".join(f"{entry.get('token_bytes')} {entry.get('rank')}" for entry in entries)
    ranks = parse_ranks(lines.encode(), f"{path.name} (its `vocab`)")
    named = dict(enumerate(EARLY_SPECIAL_TOKENS))
    if stated.has("special_tokens"):
        named = {
            id_: Fields(each, path.name).text("token_str")
            for id_, each in enumerate(_entries(stated, "special_tokens"))
        }
    names = [named.get(id_, f"<SPECIAL_{id_}>") for id_ in range(first)]
    vocabulary = {name: id_ for id_, name in enumerate(names)} | {token: first + rank for token, rank in ranks.items()}
    if len(vocabulary) != total:
        raise UserError(
            f"{path.name}: it has {len(vocabulary)} different tokens, and states {total}. Download it again."
        )
    splitting = PreTokenizer(split_on(config.text("pattern")), ignore_merges=True)
    added = [added_token(id_, name, special=True) for id_, name in enumerate(names)]
    definition = with_added(byte_level_with(vocabulary, merges_of(ranks), splitting), added)
    return Tokenizer(
        checked(definition, path.name), {role: token for role, token in TEKKEN_ROLES.items() if token in names}
    )


def _entries(stated: Fields, key: str) -> list[Json]:
    entries = stated.values.get(key)
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise stated.refusal(key, "a list of tokens")
    return entries

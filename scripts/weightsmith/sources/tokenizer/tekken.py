"""Mistral's tekken.json: tiktoken ranks, whose ids follow a block of special tokens."""

from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.model.description import MAX_VOCABULARY
from weightsmith.model.fields import Fields
from weightsmith.model.gguf.pre_tokenizers import PreTokenizer, split_on
from weightsmith.model.tokenizer import Tokenizer
from weightsmith.sources.tokenizer.definition import added_token, byte_level_with, checked, with_added
from weightsmith.sources.tokenizer.ranks import merges_of, parse_ranks

# Files up to version 7 list none, and mistral-common gives them these.
EARLY_SPECIAL_TOKENS = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]"),
    *("[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]"),
    *("[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"),
)
ROLES = {"unk": "<unk>", "bos": "<s>", "eos": "</s>", "pad": "<pad>"}


def read_tekken(path: Path) -> Tokenizer:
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
    return Tokenizer(checked(definition, path.name), {role: token for role, token in ROLES.items() if token in names})


def _entries(stated: Fields, key: str) -> list[Json]:
    entries = stated.values.get(key)
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise stated.refusal(key, "a list of tokens")
    return entries

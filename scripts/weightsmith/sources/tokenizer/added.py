"""The added and special tokens that a tokenizer's side files declare."""

import re
from dataclasses import replace
from typing import Any

from weightsmith.base.errors import UserError, listing
from weightsmith.base.jsonfiles import Json
from weightsmith.model.description import MAX_VOCABULARY
from weightsmith.model.fields import Fields
from weightsmith.model.notes import Notes
from weightsmith.model.tokenizer import ROLES, Tokenizer
from weightsmith.sources.tokenizer.definition import TOKEN_FLAGS, added_token, checked, with_added


def with_declared_tokens(
    tokenizer: Tokenizer, config: Fields, listed: Fields, notes: Notes, *, overriding: bool
) -> Tokenizer:
    """Returns the tokenizer with the tokens and roles that its side files declare.

    `listed` is added_tokens.json. With `overriding` the files may rename and reflag added tokens.
    """
    roles = {role: _content(config, f"{role}_token") for role in ROLES if config.values.get(f"{role}_token")}
    tokens, added = tokenizer.tokens(), tokenizer.added()
    ids = {token: id_ for id_, token in tokens.items()}
    accepted, conflicts = [], []
    for entry in _declared(config, listed, set(roles.values())):
        id_, content = entry["id"], entry["content"]
        renames = (
            overriding and id_ in added and content not in ids and id_ >= len(tokenizer.definition["model"]["vocab"])
        )
        if not renames and (tokens.get(id_, content) != content or ids.get(content, id_) != id_):
            conflicts.append(f"{content} as {id_}")
        elif overriding or id_ not in added:
            accepted.append(entry)
    if conflicts:
        notes.repaired(f"The side files contradict the vocabulary, which decides. Left out: {listing(conflicts)}.")
    if accepted:
        if not overriding:
            notes.repaired(
                f"Tokens that only the side files name are added: {listing(t['content'] for t in accepted)}."
            )
        definition = checked(
            with_added(tokenizer.definition, accepted), config.origin, any_kind=tokenizer.kind != "BPE"
        )
        tokenizer = replace(tokenizer, definition=definition)
    return replace(tokenizer, special={**tokenizer.special, **roles})


def _declared(config: Fields, listed: Fields, special: set[str]) -> list[Json]:
    entries = {}
    for content, id_ in listed.values.items():
        token = added_token(_id(id_, listed), content, special=content in special)
        entries[id_] = token
    decoder = config.section("added_tokens_decoder")
    for key in decoder.values:
        entry, id_ = decoder.section(key), _id(int(key) if re.fullmatch("[0-9]{1,9}", key) else key, config)
        flags = {flag: entry.flag(flag, False) for flag in TOKEN_FLAGS}
        entries[id_] = added_token(id_, entry.text("content"), **flags)
    return list(entries.values())


def _id(value: Any, file: Fields) -> int:
    if type(value) is not int or not 0 <= value < MAX_VOCABULARY:
        raise UserError(f"{file.origin}: an added token has the id {value!r:.30}. Correct the file.")
    return value


def _content(config: Fields, key: str) -> str:
    return config.section(key).text("content") if isinstance(config.values[key], dict) else config.text(key)

"""Holds a tokenizer against its model: every token has a row, every role a token, and every turn an end."""

import re
from dataclasses import replace

from weightsmith.base.errors import UserError, listing
from weightsmith.base.jsonfiles import Json
from weightsmith.model.chat import render_chat
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.notes import Notes
from weightsmith.model.tokenizer import Tokenizer
from weightsmith.sources.tokenizer.definition import added_token, with_added

QUESTION = {"role": "user", "content": "Is it raining"}
ANSWER = {"role": "assistant", "content": "Not yet"}
CHATS: list[list[Json]] = [[QUESTION, ANSWER], [QUESTION, ANSWER, QUESTION]]
MARKER = re.compile(r"\s*(<[^<>\s]+>)")


def fit_tokenizer(model: AnyModel, notes: Notes) -> AnyModel:
    """Returns the model with all its stop ids, and with a tokenizer that fits its embedding."""
    stop_ids = _stop_ids(model, notes)
    tokenizer = _with_added_roles(_within_rows(model.tokenizer, model.spec.vocab_size, stop_ids, notes), notes)
    if spare := model.spec.vocab_size - len(tokenizer.tokens()):
        notes.inferred(f"The embedding has {spare} rows without a token. They are kept as padding.")
    return replace(model, tokenizer=tokenizer, stop_ids=stop_ids)


def _stop_ids(model: AnyModel, notes: Notes) -> tuple[int, ...]:
    tokenizer = model.tokenizer
    stops = {*model.stop_ids, tokenizer.role_id("eos")}
    for token in turn_ends(tokenizer):
        if tokenizer.id_of(token) not in stops:
            notes.inferred(f"The chat template ends turns with `{token}`, so it is added to the stop ids.")
            stops.add(tokenizer.id_of(token))
    return tuple(sorted(id_ for id_ in stops if id_ is not None))


def _within_rows(tokenizer: Tokenizer, rows: int, stop_ids: tuple[int, ...], notes: Notes) -> Tokenizer:
    beyond = {id_: token for id_, token in sorted(tokenizer.tokens().items()) if id_ >= rows}
    if not beyond:
        return tokenizer
    before, after = tokenizer.frame()
    used, added = {*stop_ids, *before, *after, tokenizer.role_id("bos")}, tokenizer.added()
    templates = "".join(tokenizer.chat_templates.values())
    if needed := [f"{t} ({id_})" for id_, t in beyond.items() if id_ in used or id_ not in added or t in templates]:
        raise UserError(
            f"The embedding has {rows} rows, and so none for these tokens of the tokenizer, which the model needs: "
            f"{listing(needed)}. Use the tokenizer that it was trained with, or save it with the resized embedding."
        )
    notes.repaired(f"Added tokens beyond the embedding's {rows} rows are left out: {listing(beyond.values())}.")
    bpe = tokenizer.definition["model"]
    listed = bpe["vocab"]
    within = listed[:rows] if isinstance(listed, list) else {token: id_ for token, id_ in listed.items() if id_ < rows}
    kept = {"added_tokens": [token for id_, token in added.items() if id_ < rows], "model": bpe | {"vocab": within}}
    return replace(tokenizer, definition=tokenizer.definition | kept)


def _with_added_roles(tokenizer: Tokenizer, notes: Notes) -> Tokenizer:
    """transformers splits off a role's token whether or not tokenizer.json does, so the two must agree."""
    special, promoted = {}, []
    for role, token in tokenizer.special.items():
        id_ = tokenizer.id_of(token)
        if id_ in tokenizer.added():
            special[role] = token
        elif id_ is not None and role in ("bos", "eos"):
            notes.repaired(f"The {role} token `{token}` was a plain token, and is made a special one.")
            special[role] = token
            promoted.append(added_token(id_, token, special=True))
        else:
            notes.repaired(f"The {role} token `{token}` is no added token of this model, and loses that role.")
    definition = with_added(tokenizer.definition, promoted) if promoted else tokenizer.definition
    return replace(tokenizer, definition=definition, special=special)


def turn_ends(tokenizer: Tokenizer) -> list[str]:
    """Returns the tokens with which the chat templates end the assistant's turn.

    One that leaves the last turn open, to be continued, shows it in an earlier turn.
    """
    ends = []
    for name in tokenizer.chat_templates:
        # As a runtime first renders it, so that one that never ends is refused before any other work.
        render_chat(tokenizer, [{"role": "system", "content": "Be brief"}, QUESTION], name=name)
        ends.append(next(filter(None, (_end_in(tokenizer, name, messages) for messages in CHATS)), None))
    return [end for end in dict.fromkeys(ends) if end]


def _end_in(tokenizer: Tokenizer, name: str, messages: list[Json]) -> str | None:
    text = render_chat(tokenizer, messages, open_turn=False, name=name) or ""
    closing = text.partition(ANSWER["content"])[2].partition(QUESTION["content"])[0]
    opener = None if tokenizer.special.get("bos") == tokenizer.special.get("eos") else tokenizer.special.get("bos")
    found = [token for token in tokenizer.added().values() if token["content"] in closing]
    # A fine-tune may close its answer with a tag of its own, before the special token that ends the turn.
    special = [token["content"] for token in found if token["special"] and token["content"] != opener]
    if special := list(filter(str.strip, special)):
        return str(min(special, key=lambda token: (closing.index(token), -len(token))))
    marker = MARKER.match(closing)
    return marker[1] if marker and marker[1] != opener and tokenizer.id_of(marker[1]) is not None else None

"""Names the ways in which the tokenizer that was saved with an adapter differs from its base's."""

from weightsmith.base.errors import listing
from weightsmith.base.jsonfiles import Json
from weightsmith.model.tokenizer import ROLES, Tokenizer

STAGES = {"normalizer": "normalizer", "pre_tokenizer": "pre-tokenizer", "decoder": "decoder"}
# Offsets are of no use to a runtime.
IDLE_SETTINGS = ("trim_offsets",)
MODEL_SETTINGS = ("byte_fallback", "ignore_merges", "fuse_unk", "unk_token")
TOKEN_FLAGS = ("special", "lstrip", "rstrip", "normalized", "single_word")


def describe_own_tokenizer(own: Tokenizer, base: Tokenizer) -> str:
    """Returns the note for an adapter that brings a tokenizer."""
    splitting = [*_stage_changes(own, base), *_model_changes(own, base), *_frame_changes(own, base)]
    changes = [*splitting, *_token_changes(own, base), *_role_changes(own, base)]
    if not changes:
        return "The adapter brings a tokenizer, which is the same as the base's."
    note = f"The adapter's own tokenizer is used. Unlike the base's, it {'; it '.join(changes)}."
    if splitting:
        note += (
            " So a text may get other tokens than in the base. If the adapter was not trained that way, remove the"
            " tokenizer's files from its folder."
        )
    return note


def _stage_changes(own: Tokenizer, base: Tokenizer) -> list[str]:
    changes = []
    for stage, title in STAGES.items():
        ours, theirs = _steps(own, stage), _steps(base, stage)
        lost, gained = [s for s in theirs if s not in ours], [s for s in ours if s not in theirs]
        for step in lost:
            if twin := next((other for other in gained if other["type"] == step["type"]), None):
                gained.remove(twin)
                keys = sorted(key for key in step.keys() | twin.keys() if step.get(key) != twin.get(key))
                changes.append(f"has another {_quoted(keys)} in the {title}'s step `{step['type']}`")
            else:
                changes.append(f"lacks the {title}'s step `{step['type']}`")
        changes += [f"adds the step `{step['type']}` to the {title}" for step in gained]
        if ours != theirs and all(step in ours for step in theirs) and all(step in theirs for step in ours):
            changes.append(f"has the {title}'s steps in another order")
    return changes


def _steps(tokenizer: Tokenizer, stage: str) -> list[Json]:
    # As a decoder, ByteLevel reads none of its settings.
    return [
        {"type": step["type"]}
        if (stage, step["type"]) == ("decoder", "ByteLevel")
        else {key: value for key, value in step.items() if key not in IDLE_SETTINGS}
        for step in tokenizer.stage(stage)
    ]


def _model_changes(own: Tokenizer, base: Tokenizer) -> list[str]:
    ours, theirs = own.definition["model"], base.definition["model"]
    keys = [key for key in MODEL_SETTINGS if (ours.get(key) or None) != (theirs.get(key) or None)]
    changes = [f"has another {_quoted(keys)}"] if keys else []
    return changes + (["has other merges"] if ours.get("merges") != theirs.get("merges") else [])


def _frame_changes(own: Tokenizer, base: Tokenizer) -> list[str]:
    def named(tokenizer: Tokenizer, ids: list[int]) -> str:
        return _quoted([tokenizer.tokens()[id_] for id_ in ids]) or "nothing"

    return [
        f"puts {named(own, ours)} {side} a text, and not {named(base, theirs)}"
        for side, ours, theirs in zip(("before", "after"), own.frame(), base.frame(), strict=True)
        if ours != theirs
    ]


def _token_changes(own: Tokenizer, base: Tokenizer) -> list[str]:
    ours, theirs = own.tokens(), base.tokens()
    own_added, base_added = own.added(), base.added()
    shared = sorted(ours.keys() & theirs.keys())
    reflagged = [
        id_
        for id_ in shared
        if (id_ in own_added or id_ in base_added) and _flags(own_added.get(id_)) != _flags(base_added.get(id_))
    ]
    kinds = {
        "adds {}": [ours[id_] for id_ in sorted(ours.keys() - theirs.keys())],
        "lacks {}": [theirs[id_] for id_ in sorted(theirs.keys() - ours.keys())],
        "has other tokens in the place of {}": [theirs[id_] for id_ in shared if ours[id_] != theirs[id_]],
        "finds {} in a text by other rules": [ours[id_] for id_ in reflagged],
    }
    return [phrase.format(_quoted(tokens)) for phrase, tokens in kinds.items() if tokens]


def _flags(token: Json | None) -> list[bool] | None:
    return [bool(token.get(flag)) for flag in TOKEN_FLAGS] if token else None


def _role_changes(own: Tokenizer, base: Tokenizer) -> list[str]:
    changed = [role for role in ROLES if role in own.special and own.special[role] != base.special.get(role)]
    return [f"has `{own.special[role]}` as its {role} token" for role in changed]


def _quoted(names: list[str]) -> str:
    return listing([f"`{name}`" for name in names], 3) if names else ""

"""How a model starts, samples and stops, gathered from the three files that each tell a part."""

from dataclasses import replace

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.model.fields import Fields
from weightsmith.model.names import CONFIG, GENERATION_CONFIG
from weightsmith.model.notes import Notes
from weightsmith.model.sampling import SETTINGS, usable_value
from weightsmith.model.tokenizer import Tokenizer
from weightsmith.sources.source import Source
from weightsmith.sources.tokenizer.files import optional_json

EOS = "eos_token_id"


def read_generation(source: Source, tokenizer: Tokenizer) -> tuple[Tokenizer, tuple[int, ...], Json]:
    """Returns the tokenizer with the roles that only the configs name, the stop ids and the sampling."""
    config, own = (Fields(optional_json(source.folder / name), name) for name in (CONFIG, GENERATION_CONFIG))
    # transformers generates by one file alone.
    followed = own if (source.folder / GENERATION_CONFIG).exists() else _with_text_config(config)
    tokens, special = tokenizer.tokens(), dict(tokenizer.special)
    if unknown := [id_ for id_ in followed.ids(EOS) if id_ not in tokens]:
        raise UserError(f"{followed.origin}: the stop id {unknown[0]} is not in the tokenizer. Correct it.")
    stops = (*_still_meant(config.ids(EOS), followed.ids(EOS), tokenizer, source.notes), *followed.ids(EOS))
    for role in ("bos", "eos", "pad"):
        ids = stops if role == "eos" else (*config.ids(f"{role}_token_id"), *own.ids(f"{role}_token_id"))
        # A plain token in a role would be split off as special, which changes ids.
        if known := [tokens[id_] for id_ in ids if id_ in tokenizer.added()]:
            special.setdefault(role, known[0])
    return replace(tokenizer, special=special), stops, read_sampling(followed, source.notes)


def _with_text_config(config: Fields) -> Fields:
    outer = {key: value for key, value in config.values.items() if value is not None}
    return Fields({**config.section("text_config").values, **outer}, config.origin)


def _still_meant(ids: list[int], followed: list[int], tokenizer: Tokenizer, notes: Notes) -> list[int]:
    """Filters config.json's stop ids. A new vocabulary often leaves an old id there, which then is any token."""
    special = {id_ for id_, token in tokenizer.added().items() if token["special"]}
    kept = [id_ for id_ in ids if id_ in followed or id_ in special]
    for id_ in (id_ for id_ in ids if id_ not in kept):
        notes.repaired(
            f"{CONFIG} names the stop id {id_}, which is no special token. transformers goes by {GENERATION_CONFIG} "
            "and does not stop there, so it is left out."
        )
    return kept


def read_sampling(stated: Fields, notes: Notes) -> Json:
    """Returns the stated generation settings, less those that no runtime could follow."""
    sampling = {}
    for name in filter(stated.has, SETTINGS):
        if (value := usable_value(name, stated.values[name])) is None:
            notes.repaired(
                f"{stated.origin}: `{name}` is {stated.values[name]!r:.60}. No runtime takes that, so it is left out."
            )
        else:
            sampling[name] = value
    return sampling

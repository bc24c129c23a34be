"""A step's key: the name under which the store keeps its output."""

from msgspec.structs import replace

from weightsmith.host.store.digests import value_digest
from weightsmith.records.releases import FETCH_CODE_OF_0_1_0, FETCH_RECIPES_OF_0_1_0
from weightsmith.records.steps import FETCH_STEP, Identity


def key_of(identity: Identity) -> str:
    return _download_key(identity) if identity.step == FETCH_STEP else _computed_key(identity)


def earlier_keys(identity: Identity) -> list[str]:
    """Those under which an earlier release has stored the same output."""
    if identity.step != FETCH_STEP:
        return []
    return [_computed_key(replace(identity, code=FETCH_CODE_OF_0_1_0, recipe=each)) for each in FETCH_RECIPES_OF_0_1_0]


def gives_key(identity: Identity, key: str) -> bool:
    """Whether a record's fields give its key, by the rule of any release."""
    return key in (_computed_key(identity), key_of(identity))


def _computed_key(identity: Identity) -> str:
    return value_digest({field: getattr(identity, field) for field in Identity.__struct_fields__})


def _download_key(identity: Identity) -> str:
    """A download is checked against the digests that it must give, so nothing else can change its output."""
    return value_digest({"step": FETCH_STEP, "files": identity.params.get("files")})

"""A step's key: the name under which the store keeps its output."""

from weightsmith.host.store.digests import value_digest
from weightsmith.records.steps import FETCH_STEP, Identity


def key_of(identity: Identity) -> str:
    """Returns the digest of a step's identity. For a download that covers only the files that it must give."""
    return _download_key(identity) if identity.step == FETCH_STEP else _computed_key(identity)


def _computed_key(identity: Identity) -> str:
    return value_digest({field: getattr(identity, field) for field in Identity.__struct_fields__})


def _download_key(identity: Identity) -> str:
    """A download is checked against the digests that it must give, so nothing else can change its output."""
    return value_digest({"step": FETCH_STEP, "files": identity.params.get("files")})

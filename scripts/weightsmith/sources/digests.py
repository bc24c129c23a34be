"""The digests by which a remote file is known: its SHA-256, or on the Hub a small file's git object id."""

import hashlib
import re
from pathlib import Path

from weightsmith.base.jsonfiles import Json

KIND_OF_LENGTH = {40: "git_sha1", 64: "sha256"}


def has_digest(expected: Json) -> bool:
    """Returns whether a file's entry in a listing has a well-formed digest of either kind."""
    return any(
        re.fullmatch(f"[0-9a-f]{{{length}}}", str(expected.get(kind))) for length, kind in KIND_OF_LENGTH.items()
    )


def matches(path: Path, expected: Json) -> bool:
    """Returns whether a file is there with the expected digest, and with the size if that is stated."""
    if not path.is_file() or path.stat().st_size != expected.get("size", path.stat().st_size):
        return False
    git_header = f"blob {path.stat().st_size}\0".encode()
    digest = hashlib.sha256() if "sha256" in expected else hashlib.sha1(git_header)
    with path.open("rb") as handle:
        hashlib.file_digest(handle, lambda: digest)
    return bool(digest.hexdigest() == (expected.get("sha256") or expected["git_sha1"]))

"""Signatures in the OpenSSF's model-signing format, with an elliptic-curve key."""

import importlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from weightsmith.base.errors import UserError
from weightsmith.host.files import scratch_folder
from weightsmith.host.locations import cache_folder

SIGNATURE = "model.sig"
PASSWORD_VARIABLE = "WEIGHTSMITH_KEY_PASSWORD"


def _package() -> Any:
    try:
        return importlib.import_module("model_signing")
    except ImportError:
        raise UserError(
            "Signatures need the package model-signing. Install Weightsmith with its extra `sign`."
        ) from None


def _hashing() -> Any:
    """Returns hashing settings that follow links, since a snapshot in the Hub's cache is a folder of them."""
    return _package().hashing.Config().set_allow_symlinks(True)


def sign(folder: Path, names: Iterable[str], key: Path, signature: Path) -> None:
    """Writes a signature of the files `names` in `folder`, and of no others."""
    try:
        signer = (
            _package()
            .signing.Config()
            .use_elliptic_key_signer(private_key=key, password=os.environ.get(PASSWORD_VARIABLE))
        )
    except (ValueError, TypeError, AttributeError):
        raise UserError(
            f"{key}: not a private elliptic-curve key in PEM form, or it needs its password in {PASSWORD_VARIABLE}. "
            "Make one with `openssl ecparam -name prime256v1 -genkey -noout`."
        ) from None
    # Of links, so that the signature covers just these files, whatever else lies in the folder.
    with scratch_folder(cache_folder() / "tmp") as scratch:
        for name in names:
            (link := scratch / folder.resolve().name / name).parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to((folder / name).resolve())
        signer.set_hashing_config(_hashing()).sign(scratch / folder.resolve().name, signature)


def signature_fault(folder: Path, key: Path) -> str | None:
    """Returns why the folder's signature is not this key's, or None if it is."""
    if not (folder / SIGNATURE).is_file():
        return f"{SIGNATURE} is missing, so nothing is signed"
    try:
        verifier = _package().verifying.Config().use_elliptic_key_verifier(public_key=key)
    except (ValueError, TypeError, AttributeError):
        raise UserError(f"{key}: not a public elliptic-curve key in PEM form. Ask the publisher for theirs.") from None
    try:
        # Files that nobody signed are named by the comparison with the record, which is signed.
        verifier.set_hashing_config(_hashing()).set_ignore_unsigned_files(True).verify(folder, folder / SIGNATURE)
    # A forged file can fail in any of its parsers.
    except Exception as error:
        return f"{SIGNATURE} is not this key's signature of these files ({str(error)[:200] or type(error).__name__})"
    return None

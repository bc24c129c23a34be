"""A store that several machines share, at any fsspec address. Whatever goes wrong with it costs only a rebuild."""

import json
import os
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from weightsmith.base.errors import UserError
from weightsmith.host.config.addresses import public
from weightsmith.host.files import scratch_folder
from weightsmith.host.locations import cache_folder
from weightsmith.host.snakemake import ledger
from weightsmith.host.store import store
from weightsmith.host.store.keys import key_of
from weightsmith.records.codec import from_json_or_none
from weightsmith.records.steps import StoredStep

ADDRESS_VARIABLE = "WEIGHTSMITH_SHARED_CACHE"
MODE_VARIABLE = "WEIGHTSMITH_SHARED_CACHE_MODE"
MODES = ("read", "write")
LAYOUT = "v1"
IMPATIENT_S3 = {"connect_timeout": 5, "read_timeout": 60, "retries": {"max_attempts": 2}}


@dataclass(frozen=True)
class _Remote:
    files: Any
    root: str

    def record(self, key: str) -> str:
        return f"{self.root}/{LAYOUT}/steps/{key}.json"

    def blob(self, digest: str) -> str:
        return f"{self.root}/{LAYOUT}/blobs/{digest[:2]}/{digest}"

    def put(self, source: Path, target: str) -> None:
        """Uploads a file so that it shows only once it is whole. An object store does that by itself."""
        if "s3" in self.files.protocol:
            self.files.put_file(str(source), target)
            return
        self.files.makedirs(target.rpartition("/")[0], exist_ok=True)
        self.files.put_file(str(source), draft := f"{target}.{uuid.uuid4().hex}.tmp")
        self.files.mv(draft, target)


def settle() -> None:
    """Checks the variables, and makes a folder's path hold in every job's working folder."""
    address = os.environ.get(ADDRESS_VARIABLE, "")
    if address and "://" not in address:
        os.environ[ADDRESS_VARIABLE] = str(Path(address).expanduser().absolute())
    if os.environ.get(MODE_VARIABLE, MODES[0]) not in MODES:
        raise UserError(f"{MODE_VARIABLE} is `{os.environ[MODE_VARIABLE]}`. Set it to {' or '.join(MODES)}.")


def address_to_write() -> str | None:
    """Returns the shared cache's address if the user has asked to write to it."""
    return os.environ.get(ADDRESS_VARIABLE) if os.environ.get(MODE_VARIABLE) == "write" else None


@cache
def _connect(address: str) -> _Remote:
    # Imported here because most runs have no shared cache.
    import fsspec

    is_s3 = address.startswith("s3://")
    files, root = fsspec.url_to_fs(address, **({"config_kwargs": IMPATIENT_S3} if is_s3 else {}))
    if is_s3:
        files.retries = 1
    return _Remote(files, root.rstrip("/"))


def _warn(text: str) -> None:
    message = f"the shared cache {public(os.environ[ADDRESS_VARIABLE])} {text}"
    print(f"warning: {message}", file=sys.stderr, flush=True)
    ledger.warn(message)


def _is_in_use() -> bool:
    return bool(os.environ.get(ADDRESS_VARIABLE)) and not ledger.lasting_fault(ADDRESS_VARIABLE)


@contextmanager
def _forgiving() -> Iterator[None]:
    try:
        yield
    # Each file system has exceptions of its own, and their texts can quote a signed address.
    except Exception as error:
        cause = "its Python package is missing" if isinstance(error, ImportError) else type(error).__name__
        _warn(f"can't be used ({cause}), so this run goes on without it.")
        ledger.record_lasting_fault(ADDRESS_VARIABLE, cause)


def find_step(key: str) -> StoredStep | None:
    """Returns the shared cache's record for a key, without its files. A cache that fails gives None."""
    if _is_in_use():
        with _forgiving(), suppress(FileNotFoundError):
            remote = _connect(os.environ[ADDRESS_VARIABLE])
            if record := _parsed(remote.files.cat_file(remote.record(key)), key):
                return record
            _discard(remote, f"has a damaged record {key[:12]}", remote.record(key))
    return None


def _parsed(content: bytes, key: str) -> StoredStep | None:
    try:
        record = from_json_or_none(json.loads(content), StoredStep)
    except (ValueError, RecursionError):
        return None
    return record if record and record.outputs and record.key == key == key_of(record) else None


def _discard(remote: _Remote, fault: str, *paths: str) -> None:
    _warn(f"{fault}, so that step is built again.")
    if address_to_write():
        for path in paths:
            with suppress(FileNotFoundError):
                remote.files.rm_file(path)


def download(record: StoredStep, mode: int = store.EVERYONE) -> bool:
    """Brings a step into the local store. Returns whether that worked."""
    with _forgiving(), scratch_folder(cache_folder() / "tmp", private=mode != store.EVERYONE) as folder:
        remote = _connect(os.environ[ADDRESS_VARIABLE])
        for digest in record.blobs:
            if store.has_blob(digest):
                continue
            with suppress(FileNotFoundError):
                remote.files.get_file(remote.blob(digest), str(folder / digest))
            if not (folder / digest).exists() or store.add_blob(folder / digest, mode=mode) != digest:
                fault = f"has lost or damaged the file {digest[:12]}"
                _discard(remote, fault, remote.record(record.key), remote.blob(digest))
                return False
        store.save_step(record)
        return True
    return False


def upload(keys: Iterable[str]) -> None:
    """Sends these steps to a shared cache in `write` mode. A record goes last, so it never names a missing file."""
    if (address := address_to_write()) and _is_in_use():
        with _forgiving():
            remote = _connect(address)
            for record in filter(None, map(store.find_step, keys)):
                if not remote.files.exists(remote.record(record.key)):
                    for digest in record.blobs:
                        if not remote.files.exists(remote.blob(digest)):
                            remote.put(store.blob_path(digest), remote.blob(digest))
                    remote.put(store.record_path(record.key), remote.record(record.key))

"""Plants steps and folders of known sizes, ages and costs in a cache."""

import os
import time
from contextlib import contextmanager

import pytest

from weightsmith.host.files import save_record
from weightsmith.host.store import store


@contextmanager
def in_cache(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WEIGHTSMITH_CACHE", str(folder))
        yield


def age(path, days):
    used = time.time() - days * 86400
    os.utime(path, (used, used))


def stored_step(name, size, days_unused=0, *, content=None, **fields):
    """Returns the path of its one blob, which steps with the same `content` share."""
    path = store.store_folder().parent / "new"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes((content or name).encode() * size)
    digest = store.add_blob(path)
    path.unlink(missing_ok=True)
    save_record(store.record_path(name), {"format_version": 1, "key": name, "outputs": {"file": digest}, **fields})
    age(store.record_path(name), days_unused)
    return store.blob_path(digest)


def planted_folder(folder, size, days_unused=0):
    (folder / "root").mkdir(parents=True)
    (folder / "root/file").write_bytes(bytes(size))
    for path in (folder / "root/file", folder):
        age(path, days_unused)
    return folder


def stored_names():
    return "".join(sorted(path.stem for path in store.all_records()))

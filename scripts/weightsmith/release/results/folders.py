"""Replaces a result's or a hand-off's folder, whole or not at all, and keeps what the user has put there."""

import itertools
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from weightsmith.base.disk import require_space
from weightsmith.base.errors import UserError
from weightsmith.host.files import can_rename, drafts_for, scratch_folder, swap_in
from weightsmith.host.locations import found_marker
from weightsmith.host.ownership import made_in
from weightsmith.host.snakemake import ledger
from weightsmith.host.store import store
from weightsmith.host.store.digests import fingerprint, has_digest, hash_file, remember
from weightsmith.host.store.manifest import Manifest
from weightsmith.release.results.outdated import OUTDATED


def encoded(text: str) -> bytes:
    """Returns a text's bytes as they are written and hashed, even where it holds an undecodable file name."""
    return text.encode(errors="backslashreplace")


def fill_folder(folder: Path, files: Mapping[str, str], texts: Mapping[str, str]) -> Manifest:
    """Replaces a folder with these blobs and texts, by their names, and returns its manifest."""
    require_whole(files)
    # Before the blobs are linked again, which would make each earlier link look changed.
    users_files = list(_users_files(folder))
    earlier = made_in(folder)
    asked_for_anew = [
        file for file in files if earlier.get(file) != files[file] and Path(found_marker(f"{folder}/{file}")).exists()
    ]
    checked = {digest: fingerprint(store.blob_path(digest)) for digest in files.values()}
    with scratch_folder(drafts_for(folder.parent)) as draft:
        linkable = can_rename(store.store_folder(), draft) if checked else True
        copied = [digest for file, digest in files.items() if not linkable or file.endswith(store.NEVER_LINKED)]
        require_space(folder.parent, sum(checked[digest][0] for digest in copied))
        for file, digest in files.items():
            (draft / file).parent.mkdir(parents=True, exist_ok=True)
            store.place_blob(digest, draft / file)
        for file, text in texts.items():
            (draft / file).write_bytes(encoded(text))
        placed = {**files, **{file: hash_file(draft / file) for file in texts}}
        for file in asked_for_anew:
            # A blob may be older than what a user's rule has made of the file that it replaces.
            os.utime(draft / file)
            checked[files[file]] = fingerprint(store.blob_path(files[file]))
        for name in users_files:
            if name not in placed or not has_digest(folder / name, placed[name]):
                _keep(folder, name, draft)
        swap_in(draft, folder)
    for digest, before in checked.items():
        store.note_relinking(digest, before)
    for file, digest in placed.items():
        remember(folder / file, digest)
    return Manifest(placed, outside={file: str(folder / file) for file in placed})


def require_whole(files: Mapping[str, str]) -> None:
    """Refuses to go on if one of these blobs has been damaged since its step ran."""
    if damaged := [digest for digest in files.values() if not store.has_blob(digest)]:
        raise UserError(f"{store.blob_path(damaged[0])} was damaged during the run. Run again to rebuild it.")


def _users_files(folder: Path) -> Iterator[str]:
    """Those that we did not make, and those that have been changed since."""
    made = made_in(folder) | {OUTDATED: None}
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if path.is_dir() and not path.is_symlink():
            continue
        if name not in made or ((digest := made[name]) and not store.is_copy_of_blob(path, digest)):
            yield name


def _keep(folder: Path, name: str, draft: Path) -> None:
    others = (f"{name}.changed{f'-{number}' if number > 1 else ''}" for number in itertools.count(1))
    kept = next(each for each in others if not os.path.lexists(folder / each)) if (draft / name).exists() else name
    (draft / kept).parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(folder / name, draft / kept, follow_symlinks=False)
    except OSError:
        shutil.copy2(folder / name, draft / kept, follow_symlinks=False)
    if kept != name:
        ledger.warn(f"{folder / name} had been changed, so it is kept as {kept}. Delete that if you do not need it.")

"""Puts a checked artifact in results/, as a whole folder or not at all."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from msgspec import structs

from weightsmith.disk import require_space
from weightsmith.errors import UserError
from weightsmith.host.config.targets import TARGETS
from weightsmith.host.files import can_rename, drafts_for, scratch_folder, swap_in
from weightsmith.host.locations import RESULTS
from weightsmith.host.store import store
from weightsmith.host.store.digests import fingerprint, hash_file, remember
from weightsmith.host.store.manifest import Manifest, joint_history
from weightsmith.jsonfiles import json_text
from weightsmith.records.codec import to_json
from weightsmith.records.evaluation import EVALUATION
from weightsmith.records.orders import ReleaseOrder
from weightsmith.records.provenance import PROVENANCE
from weightsmith.release.card import CARD, licence_files, model_card
from weightsmith.release.evaluation import evaluation
from weightsmith.release.provenance import provenance
from weightsmith.targets.format import Target


def result_folder(name: str, target: str) -> Path:
    return RESULTS / name / target


def release(order: ReleaseOrder, inputs: Mapping[str, Manifest]) -> Manifest:
    target = TARGETS[order.target]
    files = next(inputs[role] for role in ("engine", "artifact", "checkpoint") if role in inputs).files
    if isinstance(target, Target) and target.format.name_files:
        files = target.format.name_files(files, order.name, target.kind)
    _require_whole(files)
    sources, steps = joint_history(inputs.values())
    size = sum(store.blob_path(digest).stat().st_size for digest in files.values())
    gate = evaluation(inputs, size, order.engine_notes)
    texts = {EVALUATION: json_text(to_json(gate)), CARD: model_card(order, list(files), sources, gate)}
    texts |= licence_files(order.licences)
    beside = {file: hashlib.sha256(_encoded(text)).hexdigest() for file, text in texts.items()}
    texts[PROVENANCE] = json_text(to_json(provenance(order, files, beside, sources, steps, gate)))
    return structs.replace(fill_folder(result_folder(order.name, order.target), files, texts), steps=steps)


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def fill_folder(folder: Path, files: Mapping[str, str], texts: Mapping[str, str]) -> Manifest:
    """Replaces `folder` with one that has these blobs and texts."""
    _require_whole(files)
    checked = {digest: fingerprint(store.blob_path(digest)) for digest in files.values()}
    with scratch_folder(drafts_for(folder.parent)) as draft:
        linkable = can_rename(store.store_folder(), draft) if checked else True
        copied = [digest for file, digest in files.items() if not linkable or file.endswith(store.NEVER_LINKED)]
        require_space(folder.parent, sum(checked[digest][0] for digest in copied))
        for file, digest in files.items():
            (draft / file).parent.mkdir(parents=True, exist_ok=True)
            store.place_blob(digest, draft / file)
        for file, text in texts.items():
            (draft / file).write_bytes(_encoded(text))
        swap_in(draft, folder)
    for digest, before in checked.items():
        store.note_relinking(digest, before)
    placed = {**files, **{file: hash_file(folder / file) for file in texts}}
    for file, digest in placed.items():
        remember(folder / file, digest)
    return Manifest(placed, outside={file: str(folder / file) for file in placed})


def _require_whole(files: Mapping[str, str]) -> None:
    if damaged := [digest for digest in files.values() if not store.has_blob(digest)]:
        raise UserError(f"{store.blob_path(damaged[0])} was damaged during the run. Run again to rebuild it.")

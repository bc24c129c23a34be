"""Puts a checked artifact in results/, as a whole folder or not at all."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from weightsmith.build import store
from weightsmith.build.digests import fingerprint, hash_file, remember
from weightsmith.build.files import can_rename, drafts_for, scratch_folder, swap_in
from weightsmith.build.locations import RESULTS
from weightsmith.build.manifest import Manifest, joint_history
from weightsmith.build.space import require_space
from weightsmith.errors import UserError
from weightsmith.jsonfiles import Json, json_text
from weightsmith.model.gguf.names import MODEL_FILE
from weightsmith.model.gguf.projector import PROJECTOR_PREFIX
from weightsmith.release.card import CARD, licence_files, model_card
from weightsmith.release.evaluation import EVALUATION, evaluation
from weightsmith.release.provenance import PROVENANCE, provenance


def result_folder(name: str, target: str) -> Path:
    return RESULTS / name / target


def release(order: Json, inputs: Mapping[str, Manifest]) -> Manifest:
    name, target = order["name"], order["target"]
    artifact = next(inputs[role] for role in ("engine", "artifact", "checkpoint") if role in inputs)
    files = _named(artifact.files, name, target)
    _require_whole(files)
    sources, steps = joint_history(inputs.values())
    gate = evaluation(inputs, sum(store.blob_path(digest).stat().st_size for digest in files.values()), order["notes"])
    texts = {EVALUATION: json_text(gate), CARD: model_card(order, files, sources, gate)}
    texts |= licence_files(order["licences"])
    beside = {file: hashlib.sha256(_encoded(text)).hexdigest() for file, text in texts.items()}
    texts[PROVENANCE] = json_text(provenance(order, files, beside, sources, steps, gate))
    return replace(fill_folder(result_folder(name, target), files, texts), steps=steps)


def _named(files: Mapping[str, str], name: str, target: str) -> dict[str, str]:
    """A GGUF file travels alone, so its name says what it is. The model comes before its projector."""
    if MODEL_FILE not in files:
        return dict(files)
    projectors = {
        f"{PROJECTOR_PREFIX}{name}-{f.removeprefix(PROJECTOR_PREFIX)}": files[f] for f in files if f != MODEL_FILE
    }
    return {f"{name}-{target.removeprefix('gguf-')}.gguf": files[MODEL_FILE], **projectors}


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
    for digest in (digest for digest in files.values() if not store.has_blob(digest)):
        raise UserError(f"{store.blob_path(digest)} was damaged during the run. Run again to rebuild it.")

"""The config that rebuilds a record's artifact."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from pathlib import Path

from weightsmith.base.errors import UserError, listing
from weightsmith.base.jsonfiles import Json
from weightsmith.engines.builders import EngineTarget
from weightsmith.host.config.addresses import HIDDEN_PATH, HUB_ADDRESS, WEB_SCHEMES
from weightsmith.host.config.checking import checked_config
from weightsmith.host.config.options import ADDRESS_OPTIONS, BLOCKS, GATE_ROLES, TEXT_OPTIONS
from weightsmith.host.config.targets import find_target
from weightsmith.host.store.digests import file_digest
from weightsmith.host.store.privacy import has_builtin_reference
from weightsmith.model.gguf.drafting import DRAFT_ROLE, KEYWORDS
from weightsmith.model.notes import Notes
from weightsmith.quantize.options import TEXT_ROLE
from weightsmith.records.provenance import Uri
from weightsmith.records.releases import with_unstated_options
from weightsmith.release.results.method import method_to_ask_for
from weightsmith.release.results.record import Record
from weightsmith.sources.folder import list_folder
from weightsmith.sources.layout import find_layout

ROLE_OPTIONS = {role: ADDRESS_OPTIONS[role] for role in ("base", DRAFT_ROLE)} | TEXT_OPTIONS
ROLE_NAMES = {
    "source": "source",
    "base": "adapter's base",
    DRAFT_ROLE: "draft model",
    "text": "text of the gate",
    "tasks": "file of tasks",
    "calibration": "calibration text",
    TEXT_ROLE: "calibration text",
}


def known_options(record: Record) -> tuple[Json, list[str]]:
    """Returns the options that this release takes from a record, and the names of the others."""
    known = {(block, each.name) for block, options in BLOCKS.items() for each in fields(options)}
    known -= set(ADDRESS_OPTIONS.values())
    kept: Json = {}
    dropped = []
    for block, options in with_unstated_options(record.options).items():
        for key, value in options.items():
            if (block, key) in known or ((block, key) == ADDRESS_OPTIONS[DRAFT_ROLE] and value in KEYWORDS):
                kept.setdefault(block, {})[key] = value
            else:
                dropped.append(f"{block}.{key}")
    if "method" in kept.get("quantize", {}):
        kept["quantize"]["method"] = method_to_ask_for(kept["quantize"]["method"], record.steps)
    return kept, dropped


def model_settings(record: Record, local: Sequence[Path], *, evaluated: bool) -> Json:
    """Returns a model's entry in the config. `local` are the files and folders that the user offers."""
    options, target = known_options(record)[0], record.target
    # Without the gate its options mean nothing, and would keep two records of one model from sharing their steps.
    options["eval"] = options.get("eval", {}) | {"enabled": True} if evaluated else {"enabled": False}
    unused = {"text"} if has_builtin_reference(record.sources, record.steps) else set()
    for role, (block, key) in ROLE_OPTIONS.items():
        if role in record.sources.keys() - unused and (evaluated or role not in GATE_ROLES):
            options.setdefault(block, {})[key] = _input(record, role, local)
    built = next((step.params for step in record.steps if "builder" in step.params), None)
    if built and isinstance(engine := find_target(target), EngineTarget):
        # As it was built, and not as this machine would choose.
        target = f"engine-{built['builder']}-{built.get('precision')}" + (f"-{engine.size}" if engine.size else "")
        limits = built.get("limits")
        sizes = {
            key: limits[key] for key in ("batch", "context", "prompt") if isinstance(limits, dict) and key in limits
        }
        sizes |= {"draft": built["draft"]} if built.get("draft") in KEYWORDS else {}
        options["engine"] = sizes | options.get("engine", {})
    settings = {"source": _input(record, "source", local), "targets": [target], "options": options}
    checked_config({"models": {record.name: settings}})
    return settings


def remote_address(record: Record, role: str) -> Uri:
    """Returns where an input can be downloaded. None if it was local, or if the record hides its link."""
    uri = record.sources[role]
    if role in TEXT_OPTIONS or uri is None:
        return None
    if isinstance(uri, str):
        return uri if HUB_ADDRESS.fullmatch(uri) else None
    return uri if all(link.startswith(WEB_SCHEMES) and f"{HIDDEN_PATH}#" not in link for link in uri) else None


def _input(record: Record, role: str, local: Sequence[Path]) -> str | list[str]:
    wanted, uri = record.files_of(role), record.sources[role]
    offered = {path: _digests(path, role) for path in local}
    for path, digests in offered.items():
        # A later release may read more of a folder's files, which the comparison then shows.
        if digests >= set(wanted.values()) and wanted:
            return str(path.absolute())
    if address := remote_address(record, role):
        return address
    is_hidden = isinstance(uri, list) and any(f"{HIDDEN_PATH}#" in link for link in uri)
    origin = "came from a URL that the record does not hold" if is_hidden else "was local"
    names = listing(f"{name} (SHA-256 {digest[:12]}…)" for name, digest in wanted.items())
    raise UserError(
        " ".join(
            [
                f"Its {ROLE_NAMES.get(role, role)} {origin}: {names}. Give that with --source.",
                *_misses(wanted, offered),
            ]
        )
    )


def _digests(path: Path, role: str) -> set[str]:
    if not path.exists():
        raise UserError(f"{path}: no such file or folder. Correct --source.")
    if role in TEXT_OPTIONS:
        return {file_digest(path)} if path.is_file() else set()
    try:
        folder = list_folder(path)
        return {file_digest(folder.paths[name]) for name in find_layout(folder, Notes()).files}
    except UserError:
        return set()


def _misses(wanted: dict[str, str], offered: dict[Path, set[str]]) -> Iterator[str]:
    for path, digests in offered.items():
        lacking = [name for name, digest in wanted.items() if digest not in digests]
        yield f"{path} has another {listing(lacking)}, or none."

"""Gathers a bundle's files from an engine's result. They depend on nothing else, so it is the same each time."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from msgspec import structs

from weightsmith.base.errors import UserError, printable
from weightsmith.base.jsonfiles import json_text, read_json
from weightsmith.engines.builders import LLAMACPP
from weightsmith.engines.folder import DESCRIPTION
from weightsmith.engines.llamacpp import layout
from weightsmith.evaluate.runtimes.serving import Served, describe_engine
from weightsmith.records.codec import from_json, to_json
from weightsmith.records.device_check import DIGESTS
from weightsmith.records.engine import Processor, read_engine
from weightsmith.records.known_answers import KNOWN_ANSWERS, KnownAnswers
from weightsmith.records.provenance import PROVENANCE, DigestSet, ResultFile, Statement
from weightsmith.release.bundle.settings import SETTINGS, machine_in_words, settings_script
from weightsmith.release.pages.bundle_card import bundle_card
from weightsmith.release.pages.card import CARD
from weightsmith.release.results.folders import encoded
from weightsmith.release.results.record import Record, read_record
from weightsmith.release.results.shipping import require_fit_to_ship

SCRIPTS = Path(__file__).with_name("scripts")
EXECUTABLES = ("check", "serve", "install", layout.SERVER, layout.PROBE)
PROBE_INPUT = "probe.json"
DAMAGED, BUILD_AGAIN = "damaged, or from a later release", "Build it again."


@dataclass(frozen=True)
class Bundle:
    name: str
    machine: str
    """In words."""
    digest: str
    files: dict[str, Path | bytes]
    """In the order of their names."""


def gather(folder: Path) -> Bundle:
    """Returns the bundle of a llama.cpp engine that has passed the gate, and refuses any other result."""
    record = read_record(folder)
    _refuse_other_results(folder, record)
    require_fit_to_ship(folder, record, "bundled")
    engine = read_engine(folder / DESCRIPTION)
    assert engine.device is not None
    served = describe_engine(to_json(engine), list(record.files))
    processor = from_json(read_json(folder / layout.PROCESSOR), Processor, f"{folder}: {DAMAGED}", BUILD_AGAIN)
    machine = machine_in_words(engine.device, processor)
    kept = {name: each for name, each in (record.files | record.beside).items() if name not in (CARD, KNOWN_ANSWERS)}
    added = {path.name: path.read_bytes() for path in SCRIPTS.iterdir()}
    added[PROBE_INPUT] = _probe_input(folder, served)
    added[CARD] = encoded(bundle_card((folder / CARD).read_text(encoding="utf-8"), machine))
    count = len({*kept, *added, SETTINGS})
    added[SETTINGS] = encoded(settings_script(record.name, folder, served, engine.device, processor, count))
    listed = sorted((kept | _digests(added)).items())
    added[DIGESTS] = encoded("".join(f"{digest}  {name}\n" for name, digest in listed))
    digests = _digests(added)
    added[PROVENANCE] = encoded(json_text(to_json(_statement(record, kept, digests))))
    files: dict[str, Path | bytes] = {**{name: folder / name for name in kept}, **added}
    return Bundle(record.name, machine, digests[DIGESTS], dict(sorted(files.items())))


def _refuse_other_results(folder: Path, record: Record) -> None:
    if DIGESTS in record.beside:
        raise UserError(f"{folder} is a bundle already. Name the result that it was made from.")
    if layout.SERVER not in record.files:
        raise UserError(
            f"Only a {LLAMACPP.title} engine can be bundled, and {folder} is {printable(record.target)}. Build one, "
            "as with `--to engine-llamacpp-q4_k_m --device orin-nano-8gb-jp6.2`, or with `--device cpu`."
        )
    if layout.PROBE not in record.files or KNOWN_ANSWERS not in record.beside:
        raise UserError(
            f"{folder} has no known answers for a bundle's check. Build it, and any hand-off, with this release and "
            "without --no-eval."
        )


def _probe_input(folder: Path, served: Served) -> bytes:
    path = folder / KNOWN_ANSWERS
    known = from_json(read_json(path), KnownAnswers, f"{path}: {DAMAGED}", BUILD_AGAIN).for_context(served.context)
    if served.kv_cache not in known.most_kl:
        raise UserError(f"With a {served.kv_cache} KV cache this model gave NaN on the PC. Build it with another.")
    return json.dumps({"most_kl": known.most_kl[served.kv_cache], "rows": list(map(asdict, known.rows))}).encode()


def _digests(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def _statement(record: Record, kept: Mapping[str, str], added: Mapping[str, str]) -> Statement:
    """The engine's own, with the bundle's files among its by-products."""
    statement = from_json(record.statement, Statement, record.origin, BUILD_AGAIN)
    details = statement.predicate.run_details
    byproducts = [file for file in details.byproducts if file.name in kept]
    byproducts += [ResultFile(name, DigestSet(digest)) for name, digest in sorted(added.items())]
    predicate = structs.replace(statement.predicate, run_details=structs.replace(details, byproducts=byproducts))
    return structs.replace(statement, predicate=predicate)

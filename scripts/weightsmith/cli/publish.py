"""`weightsmith publish`: ships one result, or all of a model's GGUF results, if they have passed the gate."""

import re
from argparse import Namespace
from pathlib import Path

import yaml

from weightsmith.base.amounts import SIZE_UNITS, parse_amount
from weightsmith.base.errors import UserError, printable, readable_size
from weightsmith.base.textfiles import read_text
from weightsmith.host.config.addresses import HubAddress, parse_hub_address
from weightsmith.host.files import scratch_folder
from weightsmith.host.locations import cache_folder
from weightsmith.host.store.access import run_in_cache
from weightsmith.records.evaluation import EVALUATION
from weightsmith.records.provenance import PROVENANCE
from weightsmith.release.choosing.recommendation import recommend
from weightsmith.release.pages import plots
from weightsmith.release.pages.card import CARD
from weightsmith.release.pages.templates import render
from weightsmith.release.publish.destinations import place_to_publish
from weightsmith.release.publish.repository.card import Additions, repository_card
from weightsmith.release.publish.repository.gathering import Quant, gather, gguf_results, refuse_incomparable
from weightsmith.release.publish.repository.layout import PLOT
from weightsmith.release.publish.repository.ollama import MODELFILE, ollama_files
from weightsmith.release.publish.signing import SIGNATURE, sign
from weightsmith.release.results.folders import encoded
from weightsmith.release.results.record import read_record
from weightsmith.release.results.shipping import require_fit_to_ship

# The Hub takes no file above 50 GB through plain HTTP, and a shard's header comes on top of this.
LARGEST_SHARD = "48GB"
REPOSITORY_FLAGS = ("card_text", "license", "base_model", "split")
SIDE_FILES = (CARD, EVALUATION, MODELFILE)


def run(arguments: Namespace) -> int:
    """Checks the folder against its record, and puts it on the Hub, in a registry or in another folder."""
    folder = arguments.folder
    place = place_to_publish(arguments.destination, folder)
    with run_in_cache(), scratch_folder(cache_folder() / "tmp", private=True) as scratch:
        if folder.is_dir() and not (folder / PROVENANCE).exists():
            files = _repository(arguments, scratch)
        elif given := [name for name in REPOSITORY_FLAGS if getattr(arguments, name) is not None]:
            raise UserError(
                f"--{given[0].replace('_', '-')} is for a repository of a model's GGUF files, since one result's files "
                f"are fixed by its record. Publish {folder.parent} in place of {folder}."
            )
        else:
            files = dict(_result(folder, arguments.key, scratch).files)
        if arguments.dry_run:
            print(f"would publish to {arguments.destination}, which has not been contacted:")
            print(*(f"  {name}  {readable_size(path.stat().st_size)}" for name, path in files.items()), sep="\n")
            if PROVENANCE not in files:
                card = files[CARD].read_text(encoding="utf-8")
                print(f"\nIts {CARD}:\n", *map(printable, card.splitlines()), sep="\n")
        else:
            print(f"published: {place.upload(files, public=arguments.public)}")
    return 0


def _result(folder: Path, key: Path | None, scratch: Path) -> Quant:
    record = read_record(folder / PROVENANCE)
    gate = require_fit_to_ship(folder, record, "published")
    files = {name: folder / name for name in (*record.files, *record.beside, PROVENANCE)}
    if key:
        sign(folder, files, key, signature := scratch / f"{folder.resolve().name}.sig")
        files[SIGNATURE] = signature
    elif (folder / SIGNATURE).is_file():
        files[SIGNATURE] = folder / SIGNATURE
    return Quant(record, gate, files)


def _repository(arguments: Namespace, scratch: Path) -> dict[str, Path]:
    additions, quants = _additions(arguments), []
    if not (most_bytes := int(parse_amount(arguments.split or LARGEST_SHARD, SIZE_UNITS) or 0)):
        raise UserError(f"--split takes a size, such as {LARGEST_SHARD}.")
    for folder in gguf_results(arguments.folder):
        quants.append(quant := _result(folder, arguments.key, scratch))
        if quant.record.target != folder.name:
            raise UserError(f"{folder} holds a {printable(quant.record.target)}. Rename the folder to that target.")
    refuse_incomparable(quants)
    files, first = gather(quants, most_bytes, scratch), quants[0]
    files |= {name: first.files[name] for name in first.record.beside if name not in SIDE_FILES}
    gates = {quant.record.target: quant.gate for quant in quants}
    chosen = recommend(gates).name
    if plot := plots.trade_off(
        [plots.Point(name, gate, is_recommended=name == chosen) for name, gate in gates.items()]
    ):
        (scratch / PLOT).write_text(render("quality", plot=plot), encoding="utf-8")
        files[PLOT] = scratch / PLOT
    modelfile = first.files[MODELFILE].read_text(encoding="utf-8") if MODELFILE in first.files else ""
    for name, text in ollama_files(modelfile).items():
        (scratch / name).write_bytes(encoded(text))
        files[name] = scratch / name
    header = next(yaml.safe_load_all(first.files[CARD].read_text(encoding="utf-8").partition("\n---")[0]))
    (scratch / CARD).write_bytes(encoded(repository_card(quants, files, header, additions)))
    return files | {CARD: scratch / CARD}


def _additions(arguments: Namespace) -> Additions:
    if arguments.base_model is not None and not re.fullmatch(r"[\w.-]+/[\w.-]+", arguments.base_model, re.ASCII):
        raise UserError("--base-model takes a repository of the Hub, written org/name.")
    if arguments.license is not None and not re.fullmatch(r"[\w.+-]+", arguments.license, re.ASCII):
        raise UserError("--license takes the Hub's name for a licence, such as apache-2.0, mit or other.")
    text = read_text(arguments.card_text, "--card-text") if arguments.card_text else ""
    hub = parse_hub_address(arguments.destination)
    repository = hub.repository if hub and hub == HubAddress(hub.repository) else None
    return Additions(text, arguments.license and arguments.license.lower(), arguments.base_model, repository)

"""Serves a result's folder, once its files are shown to be those of its record, or anyone's GGUF."""

import os
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from weightsmith.base.errors import UserError, printable
from weightsmith.engines.llamacpp.layout import PROCESSOR
from weightsmith.host.files import load_record
from weightsmith.host.images.locks import this_platform
from weightsmith.host.serving.result import Servable, servable
from weightsmith.host.serving.server import Address, Server, serving
from weightsmith.host.steps.execution import Console
from weightsmith.host.store.access import run_in_cache, share_with_group
from weightsmith.host.store.digests import has_digest
from weightsmith.host.store.promises import holding_promises
from weightsmith.model.gguf.cache import model_keys
from weightsmith.model.gguf.header import read_header
from weightsmith.model.notes import Notes
from weightsmith.records.engine import Processor
from weightsmith.records.evaluation import EVALUATION, Evaluation
from weightsmith.records.loss import SEVERE
from weightsmith.records.provenance import PROVENANCE
from weightsmith.release.pages.figures import LEVELS, loss_in_words, standing
from weightsmith.release.results.outdated import why_outdated
from weightsmith.release.results.record import Record, read_record
from weightsmith.sources.folder import list_folder, refuse_placeholders
from weightsmith.sources.weight_sets import SHARD, choose_weights

# All types are served alike.
ANY_GGUF = "gguf-f16"


@dataclass(frozen=True)
class ServedResult:
    folder: Path | None
    """None for a GGUF that has no record."""
    name: str
    files: Mapping[str, Path]
    servable: Servable

    def doubts(self) -> list[str]:
        """Returns what a user should know before relying on this result, such as a skipped gate."""
        if self.folder is None:
            return []
        gate = load_record(self.folder / EVALUATION, Evaluation)
        doubts = [why_outdated(self.folder)]
        if gate and not gate.passed:
            doubts.append(LEVELS.get(standing(gate)))
        if gate and gate.loss == SEVERE:
            doubts.append(loss_in_words(gate))
        return list(filter(None, doubts))

    @contextmanager
    def server(self, address: Address, flags: Sequence[str], log: TextIO) -> Iterator[Server]:
        """Warns of any doubts, and starts the result's server at this address."""
        for doubt in self.doubts():
            print(f"warning: {printable(doubt)}", file=sys.stderr)
        # So that the scratch folders go too.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.default_int_handler)
        console = Console("server", log, len(os.sched_getaffinity(0)))
        with ExitStack() as stack:
            share_with_group()
            stack.enter_context(holding_promises())
            # Only until it has loaded, or a waiting `cache gc` would hold up every build for as long as it runs.
            with run_in_cache():
                server = stack.enter_context(serving(self.servable, self.name, self.files, address, flags, console))
            yield server


def open_result(folder: Path, image: str | None) -> ServedResult:
    """Opens a result to be served, once its files have their recorded digests. Any other GGUF is taken as it is."""
    if folder.is_file() and not _is_of_a_result(folder):
        return _bare_gguf(folder, image)
    # People name the model's file as often as its folder.
    folder = folder.parent if folder.is_file() else folder
    record = read_record(folder)
    for name, digest in record.files.items():
        if not has_digest(folder / name, digest):
            raise UserError(f"{folder / name} is missing, or not the file that was built. Build or download it again.")
    if record.target.startswith("engine-"):
        _refuse_other_processor(folder, record)
    context = record.options.get("engine", {}).get("context")
    fitted_for = context if isinstance(context, int) else None
    files = {name: folder / name for name in record.files}
    return ServedResult(folder, record.name, files, servable(files, record.target, fitted_for, image))


def _refuse_other_processor(folder: Path, record: Record) -> None:
    here = this_platform()
    if processor := load_record(folder / PROCESSOR, Processor):
        if processor.machine != here.machine:
            raise UserError(
                f"This engine is for {printable(processor.machine)}, and this machine is {here.machine}. "
                "`weightsmith bundle` packs it for its device."
            )
    elif record.platform != here.conda:
        raise UserError(
            f"This engine was built on {printable(record.platform)}, and this machine is {here.conda}. "
            "Build it again here."
        )


def _is_of_a_result(file: Path) -> bool:
    if not (file.parent / PROVENANCE).is_file():
        return False
    record = read_record(file.parent)
    return file.name in (PROVENANCE, *record.files, *record.beside)


def _bare_gguf(file: Path, image: str | None) -> ServedResult:
    refuse_placeholders([file])
    listing = list_folder(file)
    if not str(listing.chosen).endswith(".gguf"):
        raise UserError(f"{file} is no GGUF file. Name one, or a folder of results/<name>/<target>.")
    files = {name: listing.paths[name] for name in choose_weights(listing, Notes()).files}
    # All of them, since one that is cut off would only crash the server.
    (metadata, _), *_ = [read_header(path) for path in files.values()]
    if "general.architecture" not in metadata or "context_length" not in model_keys(metadata):
        raise UserError(f"{file} holds no language model. A projector is served only with its result's folder.")
    name = SHARD.sub(r"\1", min(files)).removesuffix(".gguf")
    return ServedResult(None, name, files, servable(files, ANY_GGUF, None, image))

"""Serves a result's folder, once its files are shown to be those of its record."""

import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from weightsmith.base.errors import UserError, printable
from weightsmith.host.files import load_record
from weightsmith.host.images.locks import this_platform
from weightsmith.host.serving.result import Servable, servable
from weightsmith.host.serving.server import Address, Server, serving
from weightsmith.host.steps.execution import Console
from weightsmith.host.store.access import run_in_cache, share_with_group
from weightsmith.host.store.digests import has_digest
from weightsmith.host.store.promises import holding_promises
from weightsmith.records.evaluation import EVALUATION, Evaluation
from weightsmith.records.loss import SEVERE
from weightsmith.release.pages.figures import LEVELS, loss_in_words, standing
from weightsmith.release.results.outdated import why_outdated
from weightsmith.release.results.record import Record, read_record


@dataclass(frozen=True)
class ServedResult:
    folder: Path
    record: Record
    servable: Servable

    def doubts(self) -> list[str]:
        """Returns what a user should know before relying on this result, such as a skipped gate."""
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
        files = {name: self.folder / name for name in self.record.files}
        console = Console("server", log, len(os.sched_getaffinity(0)))
        with ExitStack() as stack:
            share_with_group()
            stack.enter_context(holding_promises())
            # Only until it has loaded, or a waiting `cache gc` would hold up every build for as long as it runs.
            with run_in_cache():
                server = stack.enter_context(serving(self.servable, self.record.name, files, address, flags, console))
            yield server


def open_result(folder: Path, image: str | None) -> ServedResult:
    """Opens a result to be served, once its files have their recorded digests."""
    # People name the model's file as often as its folder.
    folder = folder.parent if folder.is_file() else folder
    record = read_record(folder)
    for name, digest in record.files.items():
        if not has_digest(folder / name, digest):
            raise UserError(f"{folder / name} is missing, or not the file that was built. Build or download it again.")
    if record.target.startswith("engine-") and record.platform != this_platform().conda:
        raise UserError(
            f"This engine was built on {printable(record.platform)}, and this machine is {this_platform().conda}. "
            "Build it again here."
        )
    context = record.options.get("engine", {}).get("context")
    fitted_for = context if isinstance(context, int) else None
    return ServedResult(folder, record, servable(folder, record.target, list(record.files), fitted_for, image))

"""What every job has in common: its command line, its log, and telling the ledger how it went."""

import argparse
import gc
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from weightsmith.base.disk import LackOfSpace
from weightsmith.base.errors import UserError
from weightsmith.evaluate.checks.budgets import BudgetMissed
from weightsmith.host.disk_faults import explained, with_room
from weightsmith.host.files import load_record
from weightsmith.host.snakemake import ledger
from weightsmith.host.steps.execution import Console
from weightsmith.host.steps.failures import OutOfMemory
from weightsmith.host.steps.roles import read_roles
from weightsmith.host.store.access import job_in_cache
from weightsmith.host.terminal.progress import LABEL_VARIABLE, label_of
from weightsmith.records.orders import AnyOrder, FetchOrder, Order, StepOrder


@dataclass(frozen=True)
class Request:
    inputs: dict[str, Path]
    """By their roles."""
    output: Path
    console: Console


Jobs = Mapping[type[Order], Callable[[Any, Request], ledger.Status]]
"""What to do for each kind of order."""


def read_order(path: Path) -> Order:
    """Reads the file that tells a job what to do."""
    order: Order | None = load_record(path, AnyOrder)  # type: ignore[arg-type]
    if order is None:
        raise UserError(f"{path}: missing or damaged. Run again, and it will be made anew.")
    return order


def serve(jobs: Jobs) -> NoReturn:
    """Does the job that the command line asks for, and exits."""
    parser = argparse.ArgumentParser()
    parser.add_argument("order", type=Path)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--log", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--inputs", nargs="*", default=[])
    arguments = parser.parse_args()
    ledger.end_with_snakemake()
    label = os.environ[LABEL_VARIABLE] = label_of(arguments.log)
    try:
        with _unwinding_on_signals():
            status = _do(jobs, arguments, label)
    # Where even the order can't be read, or the log or the ledger can't be written.
    except (UserError, OSError) as error:
        print(f"{label}: error: {explained(error)}", file=sys.stderr)
        status = 1
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    # Spares the interpreter a last walk over everything that was imported.
    gc.freeze()
    sys.exit(status)


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """So that the container is ended and its scratch folder removed."""

    def unwind(*_: object) -> NoReturn:
        # Our own SIGTERM follows a Ctrl-C, and must not cut that short.
        signal.signal(signal.SIGTERM, lambda *_: None)
        raise KeyboardInterrupt

    before = {number: signal.signal(number, unwind) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _do(jobs: Jobs, arguments: argparse.Namespace, label: str) -> int:
    order = read_order(arguments.order)
    with arguments.log.open("w", encoding="utf-8", errors="backslashreplace") as log:
        # A job that claims no core runs beside the others.
        console = Console(label, log, max(arguments.threads, 1))
        if fault := ledger.lasting_fault(arguments.output):
            print(f"error: {fault}", file=log)
            return 1
        try:
            request = Request(read_roles(arguments.inputs), arguments.output, console)
            with job_in_cache():
                status = with_room(lambda: jobs[type(order)](order, request), console.say)
        except (UserError, OSError) as error:
            message = explained(error)
            try:
                ledger.record(
                    arguments.output, label, "failed", message, is_over_budget=isinstance(error, BudgetMissed)
                )
            # On a full disk. The summary can't give the message then.
            except OSError:
                raise error from None
            print(f"{label}: failed", file=sys.stderr, flush=True)
            print(f"error: {message}", file=log)
            if _would_fail_again(order, error):
                ledger.record_lasting_fault(arguments.output, message)
            return 1
    ledger.record(arguments.output, label, status)
    return 0


def _would_fail_again(order: Order, error: Exception) -> bool:
    """Even with the memory, disk and time that a cluster's retry adds."""
    is_pure = isinstance(order, StepOrder) and not isinstance(order, FetchOrder)
    return is_pure and not isinstance(error, OSError | OutOfMemory | LackOfSpace)

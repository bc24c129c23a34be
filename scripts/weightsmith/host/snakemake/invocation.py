"""Runs the workflow for a command that has made its config."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from weightsmith.base.jsonfiles import Json, write_json
from weightsmith.host.files import load_record, scratch_folder
from weightsmith.host.locations import WORK, WORKFLOW
from weightsmith.host.snakemake.outcome import OUTCOME_VARIABLE
from weightsmith.records.outcomes import BUDGET_STATUS, RunOutcome

PR_SET_PDEATHSIG = 1


def run_workflow(
    config: Json,
    profile: str | None,
    flags: Sequence[str],
    folder: Path = Path(),
    wanted: Sequence[str] = (),
    meanwhile: Callable[[], None] | None = None,
) -> int:
    """Runs Snakemake on this config in a folder, and returns its exit status. An interrupt is raised.

    `meanwhile` runs in a thread while Snakemake starts, and is not waited for.
    """
    with scratch_folder(folder.absolute() / WORK) as scratch:
        # A source's URL can be a secret.
        scratch.chmod(0o700)
        write_json(scratch / "config.json", config)
        return _wait_for(
            [
                *(sys.executable, "-m", "weightsmith.host.start", "weightsmith.host.snakemake.launcher"),
                *wanted,
                *("--configfile", str(scratch / "config.json")),
                *("--snakefile", str(WORKFLOW / "Snakefile")),
                *(["--directory", str(folder.absolute())] if folder != Path() else []),
                *(["--profile", _profile(profile)] if profile else ["--cores", "all"]),
                "--keep-going",
                *flags,
            ],
            meanwhile,
        )


def run_for_outcome(
    config: Json, profile: str | None, flags: Sequence[str], meanwhile: Callable[[], None] | None = None
) -> tuple[int, RunOutcome]:
    """Runs it in the working folder, and also returns what became of each file. A missed budget has its own status."""
    with scratch_folder(WORK.absolute(), private=True) as scratch:
        os.environ[OUTCOME_VARIABLE] = str(path := scratch / "outcome.json")
        try:
            status = run_workflow(config, profile, flags, meanwhile=meanwhile)
        finally:
            del os.environ[OUTCOME_VARIABLE]
        outcome = load_record(path, RunOutcome) or RunOutcome()
    if outcome.has_failed or any(each.has_failed for each in outcome.results):
        return status or 1, outcome
    return BUDGET_STATUS if status <= 1 and any(each.error for each in outcome.results) else status, outcome


def _profile(name: str) -> str:
    """Ours serve in any folder, unless that has one of the same name."""
    bundled = WORKFLOW / "config/profiles" / name
    return str(bundled) if name.isalpha() and bundled.is_dir() and not Path(name).exists() else name


def _tie_to_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def _wait_for(command: list[str], meanwhile: Callable[[], None] | None) -> int:
    interrupts: list[int] = []
    # The child inherits this, so a Ctrl-C waits until it can end quietly.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    with subprocess.Popen(command, preexec_fn=_tie_to_parent) as process:
        # Only now, since a thread is not safe across the fork. It too inherits the blocked signal.
        threading.Thread(target=meanwhile, daemon=True).start()
        # The terminal sends Ctrl-C to Snakemake too, which then needs time to end its jobs.
        before = signal.signal(signal.SIGINT, lambda number, _: interrupts.append(number))
        signal.signal(signal.SIGTERM, lambda *_: process.send_signal(signal.SIGINT))
        if signal.SIGINT in signal.sigpending():
            process.send_signal(signal.SIGINT)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    signal.signal(signal.SIGINT, before)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if interrupts or process.returncode == -signal.SIGINT:
        raise KeyboardInterrupt
    return process.returncode if process.returncode >= 0 else 128 - process.returncode

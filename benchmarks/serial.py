"""Prints each step's serial share for a build: `uv run benchmarks/serial.py [--twice] SOURCE --to TARGET...`.

The arguments are those of `weightsmith build`. It builds with an empty store and one step at a time, so give it an
idle machine. By Amdahl's law, a step with S serial and P parallel seconds takes S + P / N on N cores.

- By default, S + P is the step's CPU time. Threads that spin while they wait make the share look too small, and
  waiting for a disk too large.
- With --twice, S + P is its time in a second build on one core, which has neither fault.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from tabulate import tabulate

from building import use_own_store
from weightsmith.host.locations import WORK, cache_folder
from weightsmith.host.store.manifest import load_manifest
from weightsmith.records.steps import FETCH_STEP, StoredStep

HEADERS = ("step", "threads", "seconds", "on one core", "serial seconds", "serial share", "speed-up on 16")


def built_steps(words: list[str], cores: list[int]) -> dict[str, StoredStep]:
    """Builds on these cores, and returns the steps by the names of their rules' outputs."""
    users_cache = cache_folder()
    with tempfile.TemporaryDirectory(dir=".") as folder, chdir(folder):
        use_own_store()
        flags = ["--cores", str(len(cores)), "--resources", "heavy=1"]
        command = [str(Path(sys.executable).with_name("weightsmith")), "build", *words, "--", *flags]
        subprocess.run(command, check=True, stdout=sys.stderr, preexec_fn=lambda: os.sched_setaffinity(0, cores))
        os.environ["WEIGHTSMITH_CACHE"] = str(users_cache)
        paths = sorted((path for path in WORK.glob("models/**/*.json") if path.stem != "result"), key=os.path.getmtime)
        histories = {path.relative_to(WORK / "models").with_suffix(""): load_manifest(path).steps for path in paths}
    return {str(Path(*name.parts[1:])): steps[-1] for name, steps in histories.items() if steps}


def serial_seconds(on_one_core: float, seconds: float, threads: int) -> float:
    """Returns S, given S + P and S + P / N."""
    serial = (threads * seconds - on_one_core) / (threads - 1) if threads > 1 else on_one_core
    return min(max(serial, 0), on_one_core)


def main() -> None:
    """Builds, and prints a row for each step."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--twice", action="store_true", help="also build on one core, and compare the two")
    arguments, words = parser.parse_known_args()
    # The builds run in another folder.
    words = [str(Path(word).absolute()) if Path(word).exists() else word for word in words]
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        sys.exit("This needs two cores or more.")
    steps = built_steps(words, cores)
    alone = built_steps(words, cores[:1]) if arguments.twice else {}
    rows = []
    for name, step in steps.items():
        if step.step != FETCH_STEP:
            whole = alone[name].seconds if arguments.twice else step.cpu_seconds
            serial = serial_seconds(whole, step.seconds, step.threads)
            speed_up = whole / (serial + (whole - serial) / 16)
            rows.append((name, step.threads, step.seconds, whole, serial, f"{serial / whole:.0%}", speed_up))
    print(tabulate(rows, HEADERS, floatfmt=".1f"))


if __name__ == "__main__":
    main()

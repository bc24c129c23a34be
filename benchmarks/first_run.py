"""Times first runs from empty caches, for this checkout and for an older one, and shows where the time goes.

    uv run benchmarks/first_run.py OLDER_CHECKOUT [readme] [calibrated] [default]

`readme` is the README's first command, after `uv tool install .`. `default` is `uv run snakemake --cores all`. Each
gets a fresh clone of what is committed, and empty caches for uv, Weightsmith and the Hub. `calibrated` is the first
calibrated target without the gate, and follows `readme` in its caches. It needs 8 GB below TMPDIR.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tabulate import tabulate
from uv import find_uv_bin

from watching import family
from weightsmith.host.locations import WORKFLOW

BUILD = "build HuggingFaceTB/SmolLM2-135M-Instruct --name smollm2"
COMMANDS = {"readme": f"{BUILD} --to q8_0,q4_0", "calibrated": f"{BUILD} --to vllm-int4 --calibrate --no-eval"}
RUNS = (*COMMANDS, "default")
SECONDS_BETWEEN_LOOKS = 0.25
TICKS = os.sysconf("SC_CLK_TCK")
# A newcomer has none of these.
UNSET_VARIABLES = (
    *("HF_HUB_CACHE", "PYTHONDONTWRITEBYTECODE", "PYTHONPATH", "UV_COMPILE_BYTECODE", "VIRTUAL_ENV"),
    *("WEIGHTSMITH_SHARED_CACHE", "WEIGHTSMITH_UNPACK"),
)


def _log_of(pid: int) -> str | None:
    """Returns the name of the log, if the process is a job."""
    with suppress(OSError, ValueError):
        words = Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")
        return words[words.index("--log") + 1].removeprefix("logs/").removesuffix(".log")
    return None


def _idle_seconds() -> float:
    """Summed over the cores that this process may use, with their waiting for the disk."""
    ours = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    rows = map(str.split, Path("/proc/stat").read_text().splitlines())
    return sum(int(row[4]) + int(row[5]) for row in rows if row[0] in ours) / TICKS


def timed(title: str, command: Sequence[str | Path], folder: Path, variables: Mapping[str, str]) -> float:
    """Runs a command, prints when each of its jobs ran, and returns its seconds."""
    os.sync()
    jobs: dict[str, list[float]] = {}
    started, idle_before = time.perf_counter(), _idle_seconds()
    with (folder.parent / "output.txt").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log)
        while process.poll() is None:
            now = time.perf_counter() - started
            for pid in family(process.pid):
                if name := _log_of(pid):
                    jobs.setdefault(name, [now, now])[1] = now
            with suppress(subprocess.TimeoutExpired):
                process.wait(SECONDS_BETWEEN_LOOKS)
    seconds, idle = time.perf_counter() - started, _idle_seconds() - idle_before
    if process.returncode:
        sys.exit(f"{title} failed:\n{Path(log.name).read_text()[-3000:]}")
    print(f"\n{title}: {seconds:.0f} s, and the cores idled for {idle:.0f} s in all", flush=True)
    if jobs:
        rows = [[name, *span] for name, span in jobs.items()]
        print(tabulate(rows, ["job", "from s", "to s"], floatfmt=".0f"), flush=True)
    return seconds


@contextmanager
def newcomer(checkout: Path) -> Iterator[tuple[Path, dict[str, str]]]:
    """Yields a fresh clone, and an environment in which every cache is empty."""
    with tempfile.TemporaryDirectory() as scratch:
        clone = Path(scratch, "clone")
        subprocess.run(["git", "-c", "advice.detachedHead=false", "clone", "--quiet", checkout, clone], check=True)
        places = ("HF_HOME", "UV_CACHE_DIR", "UV_TOOL_DIR", "UV_TOOL_BIN_DIR", "WEIGHTSMITH_CACHE")
        variables = {key: value for key, value in os.environ.items() if key not in UNSET_VARIABLES}
        variables |= {key: str(Path(scratch, key)) for key in places}
        yield clone, variables | {"UV_PYTHON": str(Path(sys.executable).resolve())}


def first_runs(names: Collection[str], checkout: Path) -> dict[str, float]:
    """Returns the seconds of each run. They leave out `uv tool install`, which is printed."""
    seconds, uv = {}, find_uv_bin()
    if COMMANDS.keys() & names:
        with newcomer(checkout) as (clone, variables):
            timed(f"uv tool install at {checkout}", [uv, "tool", "install", "."], clone, variables)
            for name in COMMANDS if "calibrated" in names else ["readme"]:
                command = [str(Path(variables["UV_TOOL_BIN_DIR"], "weightsmith")), *COMMANDS[name].split()]
                seconds[name] = timed(f"{name} at {checkout}", command, clone, variables)
    if "default" in names:
        with newcomer(checkout) as (clone, variables):
            command = [uv, "run", "snakemake", "--cores", "all"]
            seconds["default"] = timed(f"default at {checkout}", command, clone, variables)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("older", type=Path, metavar="OLDER_CHECKOUT")
    parser.add_argument("runs", nargs="*", metavar="RUN", help=f"of {', '.join(RUNS)} (default: all)")
    parser.add_argument("--ours-only", action="store_true", help="leaves out the older checkout, and so the ratios")
    arguments = parser.parse_args()
    if unknown := set(arguments.runs) - {*RUNS}:
        parser.error(f"no such run: {', '.join(unknown)}")
    ours = first_runs(arguments.runs or RUNS, WORKFLOW)
    older = {} if arguments.ours_only else first_runs(arguments.runs or RUNS, arguments.older.absolute())
    rows = [[name, older.get(name), own, own / older[name] if older else None] for name, own in ours.items()]
    print("\n" + tabulate(rows, ["run", "older s", "this s", "ratio"], floatfmt=["", ".0f", ".0f", ".2f"]))


if __name__ == "__main__":
    main()

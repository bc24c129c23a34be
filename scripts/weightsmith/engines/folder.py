"""What all builders share: the engine's folder, and running a vendor's program.

Like every module that a builder imports, this must run on Python 3.10 with a vendor image's packages.
"""

import shutil
import signal
import subprocess
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import write_json
from weightsmith.base.step import Job

DESCRIPTION = "engine.json"
DESCRIPTION_VERSION = 1
EXAMPLE = "generate.py"
TIMING_CACHE = "timing.cache"
SIDE_FILES = ("tokenizer.json", "tokenizer_config.json", "generation_config.json")


def kept_timing_cache(job: Job) -> Path | None:
    """Returns the kernel timings of earlier builds on this device, if there are any."""
    path = job.inputs / "kept" / TIMING_CACHE
    return path if path.exists() else None


def copy_from_artifact(job: Job, names: Iterable[str] = SIDE_FILES) -> None:
    """Copies files into the engine's folder: by default the tokenizer and the generation settings."""
    for name in names:
        shutil.copyfile(job.inputs / "artifact" / name, job.output / name)


def finish(job: Job, engine_file: str, toolchain: str) -> None:
    """Checks that the builder wrote its engine, and writes engine.json beside it."""
    if not (job.output / engine_file).is_file() or not (job.output / engine_file).stat().st_size:
        raise UserError(f"{toolchain} reported no error, but wrote no {engine_file}. The step's log has its output.")
    record = {"format_version": DESCRIPTION_VERSION, "file": engine_file, "toolchain": toolchain, **job.params}
    write_json(job.output / DESCRIPTION, record)


def run_tool(title: str, command: Sequence[object], watch: Callable[[str], None] | None = None) -> None:
    """Runs a program with its output in the log, and raises with its last lines. `watch` gets each line."""
    words, last_lines = [str(word) for word in command], deque[str](maxlen=8)
    print("running:", *words, flush=True)
    try:
        process = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    except FileNotFoundError:
        raise UserError(f"The image has no {words[0]}. Name one that has {title} in options.engine.image.") from None
    for line in process.stdout or ():
        print(line, end="", flush=True)
        last_lines.append(line)
        if watch:
            watch(line)
    if process.wait() == -signal.SIGKILL:
        # The runner knows this status as a lack of memory.
        raise SystemExit(128 + signal.SIGKILL)
    if process.returncode:
        raise UserError(f"{title} ended with status {process.returncode}:\n{''.join(last_lines).rstrip()}")

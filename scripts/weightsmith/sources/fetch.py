"""The step that brings a source's files, and the only one with a network."""

import shutil
from concurrent.futures import ThreadPoolExecutor

from weightsmith.base.outputs import note_digest
from weightsmith.base.step import Job, Progress
from weightsmith.sources import remote
from weightsmith.sources.digests import matches

FILES_AT_ONCE = 4


def run(job: Job) -> None:
    """Brings each listed file, unless an earlier try or the user's Hub cache has it with the right digest."""
    files = job.params["files"]
    pool = ThreadPoolExecutor(FILES_AT_ONCE)
    try:
        list(pool.map(lambda name: _bring(job, name), files))
    finally:
        pool.shutdown(cancel_futures=True)
    # The folder outlives a failed try, whose leftovers must not become output.
    for path in list(job.output.rglob("*")):
        if path.is_file() and path.relative_to(job.output).as_posix() not in files:
            path.unlink()
    for name, expected in files.items():
        if "sha256" in expected:
            note_digest(job.output / name, expected["sha256"])


def _bring(job: Job, name: str) -> None:
    expected, target, cached = job.params["files"][name], job.output / name, job.inputs / "cached" / name
    if matches(target, expected):
        return
    if cached.is_file():
        target.parent.mkdir(parents=True, exist_ok=True)
        # The copy is checked and not the original, which may change meanwhile.
        if matches(shutil.copyfile(cached, target), expected):
            return
        target.unlink()
    progress = Progress(f"downloading {name}", 1000)
    remote.download_file(
        job.params, name, target, lambda done, size: progress.reach(1000 * done // size if size else 0)
    )

"""`weightsmith lock`: solves the environments anew, and moves llama.cpp's pin."""

import shutil
from argparse import Namespace
from pathlib import Path

from weightsmith.base.errors import UserError, suggestion
from weightsmith.host.files import scratch_folder
from weightsmith.host.images.images import ensure_image
from weightsmith.host.images.llamacpp.source import SOURCE_NAME, renew_source_lock
from weightsmith.host.images.locks import PLATFORMS, lock_path, this_platform
from weightsmith.host.images.solver import environment_names, renew_lock
from weightsmith.host.locations import cache_folder
from weightsmith.host.steps.execution import Console, Task, execute
from weightsmith.host.steps.table import CLAIMS_STEP, program_of
from weightsmith.host.store.access import run_in_cache
from weightsmith.model.foreign import CLAIMS

THREADS = 2


def run(arguments: Namespace) -> int:
    """Renews the locks of the environments that are named, or of them all."""
    known = environment_names()
    for name in arguments.environments:
        if name not in (*known, SOURCE_NAME):
            raise UserError(f"There is no environment `{name}`. {suggestion(name, [*known, SOURCE_NAME])}")
    target = next((each for each in PLATFORMS.values() if each.conda == arguments.platform), this_platform())
    for name in arguments.environments or [name for name in known if lock_path(name, target).exists()]:
        if name == SOURCE_NAME:
            print(f"wrote {renew_source_lock()}")
            print(f"wrote {_renew_claims()}")
        else:
            print(f"wrote {renew_lock(name, target)}")
    return 0


def _renew_claims() -> Path:
    task = Task(program_of(CLAIMS_STEP), "upstream")
    with (
        run_in_cache(),
        scratch_folder(cache_folder() / "tmp") as folder,
        (cache_folder() / "lock.log").open("w", encoding="utf-8") as log,
    ):
        execute(task, ensure_image(task.image, THREADS), {}, folder, Console("lock", log, THREADS))
        return Path(shutil.copyfile(folder / CLAIMS.name, CLAIMS))
